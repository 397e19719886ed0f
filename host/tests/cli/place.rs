//! `tightfit place`: its results, the files that it reads, and what it says about bad ones.

use crate::support::Folder;

/// Largest first puts both 3s at the bottom and needs 7.
const CHAIN: &str = "id,lower,upper,size\na,0,2,3\nb,1,3,2\nc,2,4,2\nd,3,5,3\n";

/// At most 4 bytes are alive at once, but no placement takes fewer than 5.
const AWKWARD: &str = "lower,upper,size\n0,1,3\n0,3,1\n1,2,2\n1,4,1\n2,3,1\n2,6,1\n3,4,2\n4,6,3\n";

fn placed(contents: impl AsRef<[u8]>) -> Vec<u8> {
    let folder = Folder::new();
    folder.write("in.csv", contents);
    folder.run("place in.csv -o out.csv");
    folder.read("out.csv")
}

fn placed_text(contents: impl AsRef<[u8]>) -> String {
    String::from_utf8(placed(contents)).unwrap()
}

/// Checks that no two rows of `…,lower,upper,size,offset` overlap, and returns the highest end.
fn height(output: &[u8]) -> i128 {
    let last_four = |line: &str| {
        let mut numbers = line.rsplit(',').map(|cell| cell.parse().unwrap());
        std::array::from_fn(|_| numbers.next().unwrap())
    };
    let lines = str::from_utf8(output).unwrap().lines().skip(1);
    let rows: Vec<[i128; 4]> = lines.map(last_four).collect();
    for (index, &[offset, size, upper, lower]) in rows.iter().enumerate() {
        for &[other_offset, other_size, other_upper, other_lower] in &rows[..index] {
            let apart_in_time = upper <= other_lower || other_upper <= lower;
            let apart = offset + size <= other_offset || other_offset + other_size <= offset;
            assert!(offset >= 0 && (apart_in_time || apart));
        }
    }
    rows.iter().map(|row| row[0] + row[1]).max().unwrap_or(0)
}

#[test]
fn the_rows_come_back_in_order_with_offsets() {
    let folder = Folder::new();
    folder.write("in.csv", CHAIN);
    assert_eq!(
        folder.run("place in.csv -o out.csv"),
        "buffers      4\nsize         5 bytes, the least possible\nlower bound  5 bytes\n"
    );
    let output = String::from_utf8(folder.read("out.csv")).unwrap();
    assert!(output.starts_with("id,lower,upper,size,offset\n"));
    let without_offsets = output.lines().map(|line| line.rsplit_once(',').unwrap().0);
    assert!(without_offsets.eq(CHAIN.lines()));
    assert_eq!(height(output.as_bytes()), 5);

    folder.run("place out.csv -o out.csv");
    assert_eq!(folder.read("out.csv"), output.as_bytes());
}

#[test]
fn a_capacity_is_met_or_refused_with_its_reason() {
    let folder = Folder::new();
    folder.write("in.csv", AWKWARD);
    folder.write("out.csv", "earlier");
    for (capacity, reason) in [
        (3, "no placement fits 3 bytes: 4 are alive at once"),
        (4, "the search proved that no placement fits 4 bytes"),
        (4, "the best found takes 5"),
    ] {
        let command = format!("place in.csv --capacity {capacity} -o out.csv");
        folder.refuses(&command, 4, reason);
        assert_eq!(folder.read("out.csv"), b"earlier");
    }
    for (capacity, bytes) in [("5", 5), ("1K", 1024)] {
        folder.run(&format!("place in.csv --capacity {capacity} -o out.csv"));
        assert!(height(&folder.read("out.csv")) <= bytes);
    }
    folder.refuses("place in.csv --capacity lots -o out.csv", 2, "64K");
}

#[test]
fn files_are_read_as_people_save_them() {
    let expected = placed_text(CHAIN);
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        let text = format!("\u{feff}{}", CHAIN.replace(',', "\t"));
        text.encode_utf16().flat_map(unit).collect::<Vec<_>>()
    };
    let quoted = CHAIN.lines().map(|line| line.replace(',', "\",\""));
    let texts = [
        format!("\u{feff}{CHAIN}"),
        CHAIN.replace('\n', "\r\n"),
        CHAIN.replace('\n', "\r"),
        CHAIN.replace(',', ";"),
        CHAIN.replace(',', ", "),
        CHAIN.replace('\n', "\n\n,,,\n  \n"),
        CHAIN.replace('\n', ",,\n"),
        CHAIN.trim_end().to_owned(),
        quoted.map(|line| format!("\"{line}\"\n")).collect(),
        format!("Buffers, by size\n\n{CHAIN}"),
        format!("sep=;\n{}", CHAIN.replace(',', ";")),
    ];
    let encoded = [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)];
    for contents in texts.map(String::into_bytes).into_iter().chain(encoded) {
        let shown = String::from_utf8_lossy(&contents);
        assert_eq!(placed_text(&contents), expected, "{shown:?}");
    }
}

#[test]
fn columns_are_found_by_name_and_the_others_are_kept() {
    let input =
        b"SIZE;Offset;Upper;note;Lower;more\n8.0;99;2;caf\xe9, \"x\";-1\n4;;3;\"two\nlines\";2;y\n";
    let output = b"SIZE,offset,Upper,note,Lower,more\n8.0,0,2,\"caf\xe9, \"\"x\"\"\",-1,\n4,0,3,\"two\nlines\",2,y\n";
    assert_eq!(placed(input), output);
}

#[test]
fn a_first_cell_never_becomes_a_byte_order_mark() {
    for mark in [&b"\xef\xbb\xbf"[..], b"\xff\xfe", b"\xfe\xff"] {
        let output = placed([b"Title\n ", mark, b"size,lower,upper,size\na,0,1,8\n"].concat());
        let rest = b"size\",\"lower\",\"upper\",\"size\",\"offset\"\n\"a\",0,1,8,0\n";
        assert_eq!(output, [b"\"", mark, rest].concat());
        assert_eq!(placed(&output), output);
    }
}

#[test]
fn text_never_becomes_a_formula_and_ordinary_ids_are_untouched() {
    let ordinary = ["007", "-1", "+2.5", "-", "a=b", "/conv/out:0", "größe"];
    let formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t=1"];
    let guarded = formulas.map(|id| (id, "'"));
    for (id, guard) in ordinary.map(|id| (id, "")).into_iter().chain(guarded) {
        let output = placed_text(format!("=id,lower,upper,size\n{id},0,1,1\n"));
        let expected = format!("'=id,lower,upper,size,offset\n{guard}{id},0,1,1,0\n");
        assert_eq!(output, expected);
        assert_eq!(placed_text(&output), output);
    }
}

#[test]
fn huge_empty_and_aligned_buffers_are_placed() {
    let huge =
        placed("lower,upper,size\n-5,9223372036854775807,4000000000000000001\n0,1,5000000000\n");
    assert_eq!(height(&huge), 4_000_000_005_000_000_001);
    assert_eq!(placed("lower,upper,size\n"), b"lower,upper,size,offset\n");
    let aligned = placed("alignment,lower,upper,size\n64,0,2,192\n,1,3,64\n");
    assert_eq!(height(&aligned), 256);

    let folder = Folder::new();
    folder.write("in.csv", "lower,upper,size\n0,2,0\n1,1,8\n");
    let summary = folder.run("place in.csv -o out.csv");
    assert!(summary.contains("1 never alive") && summary.contains(" 0 bytes, the least"));
}

#[test]
fn a_bad_row_is_named_with_its_remedy() {
    let folder = Folder::new();
    for (row, words) in [
        ("b,0,1,", "size is empty; write a whole number"),
        ("b,0", "upper is empty"),
        ("b,x,1,1", "lower is `x`; write a whole number"),
        ("b,0,1,1.5", "size is `1.5`"),
        ("b,0,1,1.000", "size is `1.000`"),
        ("b,0,1,\"1,024\"", "size is `1,024`"),
        ("b,0,1,1.05E+06", "size is `1.05E+06`"),
        ("b,0,1,1,024", "it has 5 cells and the header has 4; quote"),
        ("b,0,1,-1", "size is `-1`; it cannot be negative"),
        (
            "b,0,1,18446744073709551616",
            "size is `18446744073709551616`; that is beyond",
        ),
        ("b,2,1,1", "upper (1) is before lower (2)"),
        ("b,0,1,\"1", "a quote is never closed"),
    ] {
        for end in ["\n", "\r\n", "\r"] {
            let lines = ["id,lower,upper,size", "a,0,1,1", "", row, "c,0,1,1"];
            folder.write("in.csv", lines.join(end));
            let words = format!("in.csv: row 4: {words}");
            folder.refuses("place in.csv -o out.csv", 1, &words);
        }
    }
    assert!(!folder.path("out.csv").exists());
}

#[test]
fn a_bad_file_is_explained() {
    let folder = Folder::new();
    let cases: [(&[u8], _); 8] = [
        (b"", "there is no header"),
        (b"a,0,1,1\n", "there is no header"),
        (b"id,lower,end,size\n", "row 1: no column is named `upper`"),
        (b"lower,upper,size,Size\n", "two columns are named `size`"),
        (b"lower,upper,size,\"id\n0,1,1\n", "row 1: a quote is never"),
        (b"\xff\xfel\0o", "UTF-16 text is damaged"),
        (
            b"lower,upper,size,alignment\n0,1,8,8\n0,1,4,1\n",
            "row 2: alignment 8",
        ),
        (
            b"lower,upper,size\n0,1,18446744073709551615\n0,1,1\n",
            "add up to more than",
        ),
    ];
    for (contents, words) in cases {
        folder.write("in.csv", contents);
        folder.refuses("place in.csv -o out.csv", 1, words);
    }
    folder.write("in.csv", format!("{CHAIN}Total,6,14,10\n"));
    folder.refuses("place in.csv -o out.csv", 1, "row 6: it is the total");
    folder.refuses("place digits/model.onnx -o out.csv", 1, "no header");
    folder.refuses("place missing.csv -o out.csv", 1, "check the path");
    folder.write("in.csv", CHAIN);
    folder.refuses("place in.csv -o digits", 1, "is a directory");
}
