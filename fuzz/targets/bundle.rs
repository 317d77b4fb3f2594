#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| epochgate::internals::bundle::check(input));
