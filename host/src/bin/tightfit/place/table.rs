//! The CSV file of `tightfit place`: read as people save it, and written back with offsets.

use std::io::{self, Write};

use csv::{ByteRecord, QuoteStyle, ReaderBuilder, WriterBuilder};
use tightfit::{Error, ErrorKind, Result, internal::Buffer};

use super::cells::{inert, whole_number};

const DELIMITERS: [u8; 4] = *b",;\t|";
const REQUIRED: [&str; 3] = ["lower", "upper", "size"];
const BYTE_ORDER_MARKS: [&[u8]; 3] = [b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff"];
/// How much of a cell an error shows.
const MOST_SHOWN: usize = 40;

/// Cells stay bytes, so text in any encoding that extends ASCII comes back as it was.
pub struct Table {
    header: ByteRecord,
    columns: Columns,
    rows: Vec<ByteRecord>,
    /// One for each row.
    pub buffers: Vec<Buffer>,
}

struct Columns {
    /// In the order of [`REQUIRED`].
    required: [usize; 3],
    alignment: Option<usize>,
    offset: Option<usize>,
}

impl Table {
    pub fn read(contents: &[u8]) -> Result<Self> {
        let mut text = without_utf16(contents)?;
        let (delimiter, header_index) = find_header(&text)?;
        // A blank last row, which goes missing if a quote that is never closed swallows it.
        text.extend([b'\n', delimiter]);
        let at_row = |row: &ByteRecord| format!("row {}", row_number(&text, row));

        let mut rows: Vec<_> = records(&text, delimiter).skip(header_index).collect();
        if let Some(last) = rows.last().filter(|last| !is_blank(last)) {
            let error = invalid("a quote is never closed; close it, or remove it");
            return Err(error.within(at_row(last)));
        }
        rows.retain(|row| !is_blank(row));
        let header = rows.remove(0);
        let columns = Columns::of(&header).map_err(|error| error.within(at_row(&header)))?;
        let buffer = |row| (columns.buffer(row, header.len())).map_err(|e| e.within(at_row(row)));
        let buffers: Vec<_> = rows.iter().map(buffer).collect::<Result<_>>()?;
        if let Some(last) = rows.last().filter(|last| is_total(last, &buffers)) {
            let error = invalid("it is the total of the others, not a buffer; remove it");
            return Err(error.within(at_row(last)));
        }
        let grain = common_power_of_two(&buffers);
        for row in &rows {
            (columns.check_alignment(row, grain)).map_err(|error| error.within(at_row(row)))?;
        }
        Ok(Self {
            header,
            columns,
            rows,
            buffers,
        })
    }

    /// Always with commas and line feeds, whatever was read.
    pub fn write(&self, offsets: &[u64], output: impl Write) -> io::Result<()> {
        let header: ByteRecord = self.header.iter().map(<[u8]>::trim_ascii).collect();
        // Unquoted, such a cell would be taken for a mark of the file's encoding.
        let is_marked = |mark: &&[u8]| cell(&header, 0).starts_with(mark);
        let quotes = match BYTE_ORDER_MARKS.iter().any(is_marked) {
            true => QuoteStyle::NonNumeric,
            false => QuoteStyle::Necessary,
        };
        let mut writer = WriterBuilder::new().quote_style(quotes).from_writer(output);
        let width = self.width();
        let offset_column = self.columns.offset.unwrap_or(width);
        let mut write = |row: &ByteRecord, offset: &str| {
            writer
                .write_record((0..width.max(offset_column + 1)).map(|column| {
                    if column == offset_column {
                        offset.as_bytes().into()
                    } else if self.columns.required.contains(&column) {
                        cell(row, column).trim_ascii().into()
                    } else {
                        inert(cell(row, column))
                    }
                }))
                .map_err(system_cause)
        };
        write(&header, "offset")?;
        for (row, offset) in self.rows.iter().zip(offsets) {
            write(row, &offset.to_string())?;
        }
        writer.flush()
    }

    /// Leaves out the empty columns that spreadsheets add on the right.
    fn width(&self) -> usize {
        let widths = self.rows.iter().map(used_width);
        widths.fold(used_width(&self.header), usize::max)
    }
}

/// The crate's own conversion hides the kind, by which a full disk and a closed pipe are known.
fn system_cause(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(cause) => cause,
        other => io::Error::other(format!("{other:?}")),
    }
}

impl Columns {
    fn of(header: &ByteRecord) -> Result<Self> {
        let find = |name: &str| {
            let mut found = (0..header.len()).filter(|&column| is_named(&header[column], name));
            match (found.next(), found.next()) {
                (first, None) => Ok(first),
                _ => Err(invalid(format_args!(
                    "two columns are named `{name}`; rename one"
                ))),
            }
        };
        let [lower, upper, size] = REQUIRED.map(|name| {
            find(name)?.ok_or_else(|| {
                invalid(format_args!(
                    "no column is named `{name}`; name the columns as in id,lower,upper,size"
                ))
            })
        });
        Ok(Self {
            required: [lower?, upper?, size?],
            alignment: find("alignment")?,
            offset: find("offset")?,
        })
    }

    fn buffer(&self, row: &ByteRecord, width: usize) -> Result<Buffer> {
        if used_width(row) > width {
            return Err(invalid(format_args!(
                "it has {} cells and the header has {width}; quote text that holds a separator, \
                 and write numbers without one",
                used_width(row)
            )));
        }
        let [lower, upper, size] = self.required;
        let lower: i64 = number(row, lower, "lower")?;
        let upper: i64 = number(row, upper, "upper")?;
        if upper < lower {
            return Err(invalid(format_args!(
                "upper ({upper}) is before lower ({lower}); a buffer is alive from lower until upper"
            )));
        }
        Ok(Buffer {
            lifetime: lower.abs_diff(i64::MIN)..upper.abs_diff(i64::MIN),
            bytes: number(row, size, "size")?,
        })
    }

    /// Other tools read this column, and to pass over it would give offsets that look right.
    fn check_alignment(&self, row: &ByteRecord, grain: u64) -> Result<()> {
        let is_given = |&column: &usize| !cell(row, column).trim_ascii().is_empty();
        let Some(column) = self.alignment.filter(is_given) else {
            return Ok(());
        };
        match number::<u64>(row, column, "alignment")? {
            alignment if grain.is_multiple_of(alignment.max(1)) => Ok(()),
            alignment => Err(invalid(format_args!(
                "alignment {alignment} is not a power of two that divides every size; \
                 round all sizes up to the largest alignment, or remove the column"
            ))),
        }
    }
}

pub fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

/// Whether the last row says "total" and holds the sum of the other sizes.
fn is_total(last: &ByteRecord, buffers: &[Buffer]) -> bool {
    let mut sizes = buffers.iter().rev().map(|buffer| u128::from(buffer.bytes));
    buffers.len() > 2
        && last.iter().any(|cell| is_named(cell, "total"))
        && sizes.next() == Some(sizes.sum())
}

/// The largest that divides every size, and so every offset.
fn common_power_of_two(buffers: &[Buffer]) -> u64 {
    let bits = buffers.iter().map(|buffer| buffer.bytes);
    1 << bits
        .fold(1 << 63, |all, bytes| all | bytes)
        .trailing_zeros()
}

fn number<N: TryFrom<i128>>(row: &ByteRecord, column: usize, name: &str) -> Result<N> {
    let text = cell(row, column).trim_ascii();
    let remedy = match whole_number(text).map(|number| (number, N::try_from(number))) {
        Some((_, Ok(number))) => return Ok(number),
        Some((-0x8000_0000_0000_0000..0, _)) => "it cannot be negative",
        Some(_) => "that is beyond 64 bits, so use a larger unit",
        None => "write a whole number in plain digits, as in 65536",
    };
    Err(invalid(match text {
        [] => format!("{name} is empty; {remedy}"),
        _ => {
            let shown = String::from_utf8_lossy(text);
            format!("{name} is `{shown:.MOST_SHOWN$}`; {remedy}")
        }
    }))
}

/// Spreadsheets save "Unicode text" as UTF-16 with a byte-order mark.
fn without_utf16(contents: &[u8]) -> Result<Vec<u8>> {
    let (unit, rest): (fn([u8; 2]) -> u16, _) = match contents {
        [0xff, 0xfe, rest @ ..] => (u16::from_le_bytes, rest),
        [0xfe, 0xff, rest @ ..] => (u16::from_be_bytes, rest),
        _ => return Ok(contents.to_vec()),
    };
    let (pairs, left_over) = rest.as_chunks();
    match String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()) {
        Ok(text) if left_over.is_empty() => Ok(text.into_bytes()),
        _ => Err(invalid(
            "its UTF-16 text is damaged; save it again as CSV in UTF-8",
        )),
    }
}

/// The delimiter and the first record that name the most of the required columns. A title may come
/// before it.
fn find_header(text: &[u8]) -> Result<(u8, usize)> {
    let (mut most_names, mut best) = (0, None);
    for delimiter in DELIMITERS {
        for (index, record) in records(text, delimiter).enumerate() {
            let is_there = |name: &&str| record.iter().any(|cell| is_named(cell, name));
            let names = REQUIRED.into_iter().filter(is_there).count();
            if names == REQUIRED.len() {
                return Ok((delimiter, index));
            } else if names > most_names {
                (most_names, best) = (names, Some((delimiter, index)));
            }
        }
    }
    best.ok_or_else(|| {
        invalid("there is no header; save it as CSV in UTF-8, with id,lower,upper,size as its first row")
    })
}

/// Reading bytes from memory, with rows of any length, cannot fail.
fn records(text: &[u8], delimiter: u8) -> impl Iterator<Item = ByteRecord> {
    let mut builder = ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true);
    builder.from_reader(text).into_byte_records().flatten()
}

/// The line on which a record starts. Its position is where the one before it ended.
fn row_number(text: &[u8], record: &ByteRecord) -> usize {
    let position = record.position().map_or(0, |at| at.byte() as usize);
    let line_ends = text[position..].iter().take_while(|b| b"\r\n".contains(b));
    let before = &text[..position + line_ends.count()];
    let count = |end| before.iter().filter(|&&byte| byte == end).count();
    1 + count(b'\n').max(count(b'\r'))
}

fn cell(row: &ByteRecord, column: usize) -> &[u8] {
    row.get(column).unwrap_or_default()
}

/// A space before a quote makes the quote a part of the cell.
fn is_named(cell: &[u8], name: &str) -> bool {
    str::from_utf8(cell).is_ok_and(|text| text.trim().trim_matches('"').eq_ignore_ascii_case(name))
}

fn used_width(row: &ByteRecord) -> usize {
    let last = (0..row.len()).rfind(|&column| !row[column].trim_ascii().is_empty());
    last.map_or(0, |column| column + 1)
}

fn is_blank(row: &ByteRecord) -> bool {
    used_width(row) == 0
}
