//! What the benchmarks that run real processes share.

/// `VmRSS` now, or its peak `VmHWM`.
pub fn resident_mebibytes(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.lines().find_map(|line| {
        line.strip_prefix(field)?
            .strip_prefix(':')?
            .trim()
            .strip_suffix(" kB")
    });
    kib.unwrap().parse::<f64>().unwrap() / 1024.0
}
