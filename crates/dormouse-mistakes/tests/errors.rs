//! The usual mistakes do not compile, and their errors can be read. `TRYBUILD=overwrite` records the errors afresh,
//! which a new compiler may call for; read them before you commit them.

#[test]
fn the_usual_mistakes_give_readable_errors() {
    trybuild::TestCases::new().compile_fail("tests/mistakes/*.rs");
}
