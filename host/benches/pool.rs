//! The time of a fork and join.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use divan::Bencher;
use tightfit::{Pool, ThreadPool, Workers};

fn main() {
    divan::Divan::default()
        .sample_size(100)
        .sample_count(2000)
        .config_with_args()
        .main();
}

/// The caller waits until the helper has joined in, so this needs two free cores.
#[divan::bench]
fn both_threads_take_part(bencher: Bencher) {
    let pool = ThreadPool::new(Workers::new(2)).unwrap();
    bencher.bench_local(|| {
        let arrived = AtomicUsize::new(0);
        pool.fork(pool.workers(), &|_| {
            arrived.fetch_add(1, Relaxed);
            while arrived.load(Relaxed) < 2 {
                spin_loop();
            }
        });
    });
}

#[divan::bench(args = [2, 8])]
fn an_empty_job(bencher: Bencher, threads: usize) {
    let pool = ThreadPool::new(Workers::new(threads)).unwrap();
    bencher.bench_local(|| pool.fork(pool.workers(), &|worker| _ = black_box(worker)));
}
