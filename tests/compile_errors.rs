//! The compiler's messages for common mistakes. `TRYBUILD=overwrite` records them anew.

#[test]
fn mistakes_get_readable_errors() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("tests/compile_errors/*.rs");
    #[cfg(feature = "full")]
    cases.compile_fail("tests/compile_errors/full/*.rs");
}
