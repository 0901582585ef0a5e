//! Finds the statements in SQL text that end a transaction. Inside a transaction block, only a top-level one can.

/// Whether `sql` has a COMMIT, END, ROLLBACK, ABORT or PREPARE TRANSACTION. `ROLLBACK TO` a savepoint does not count.
pub(super) fn ends_transaction(sql: &[u8]) -> bool {
    let tokens = Vec::from_iter(Tokens(sql));
    let mut is_in_function_body = false;
    tokens.split(|token| *token == b";").any(|statement| {
        let is_keyword = |index: usize, keyword: &str| {
            statement.get(index).is_some_and(|token| token.eq_ignore_ascii_case(keyword.as_bytes()))
        };
        if is_keyword(0, "end") {
            return !std::mem::take(&mut is_in_function_body);
        }
        // The body of `CREATE FUNCTION … BEGIN ATOMIC …; END` has semicolons without quotes.
        let begins_body = |index| is_keyword(index, "begin") && is_keyword(index + 1, "atomic");
        is_in_function_body |= is_keyword(0, "create")
            && (0..statement.len()).any(|index| begins_body(index) && !is_keyword(index + 2, "end"));
        is_keyword(0, "commit")
            || is_keyword(0, "abort")
            || (is_keyword(0, "rollback") && !is_keyword(1, "to") && !is_keyword(2, "to"))
            || (is_keyword(0, "prepare") && is_keyword(1, "transaction") && statement.len() == 3)
    })
}

/// Words, quoted text and single characters, without whitespace and comments.
struct Tokens<'a>(&'a [u8]);

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        loop {
            let text = self.0.trim_ascii_start();
            let (length, is_comment) = match text {
                [] => return None,
                [b'-', b'-', ..] => (count_while(text, |byte| !matches!(byte, b'\n' | b'\r')), true),
                [b'/', b'*', ..] => (measure_block_comment(text), true),
                [b'\'' | b'"', ..] => (measure_quoted(text, false), false),
                [b'e' | b'E', b'\'', ..] => (1 + measure_quoted(&text[1..], true), false),
                [b'$', ..] => (measure_dollar_quoted(text), false),
                _ => (count_while(text, |byte| is_identifier_byte(byte) || byte == b'$').max(1), false),
            };
            let token;
            (token, self.0) = text.split_at(length.min(text.len()));
            if !is_comment {
                return Some(token);
            }
        }
    }
}

fn is_identifier_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

fn count_while(text: &[u8], predicate: impl Fn(u8) -> bool) -> usize {
    text.iter().take_while(|byte| predicate(**byte)).count()
}

/// Block comments nest.
fn measure_block_comment(text: &[u8]) -> usize {
    let (mut length, mut depth) = (2, 1);
    while depth > 0 && length < text.len() {
        (length, depth) = match text[length..] {
            [b'/', b'*', ..] => (length + 2, depth + 1),
            [b'*', b'/', ..] => (length + 2, depth - 1),
            _ => (length + 1, depth),
        };
    }
    length
}

fn measure_quoted(text: &[u8], has_backslash_escapes: bool) -> usize {
    let (quote, mut length) = (text[0], 1);
    loop {
        length += match text.get(length..) {
            Some([b'\\', ..]) if has_backslash_escapes => 2,
            Some([first, second, ..]) if [*first, *second] == [quote; 2] => 2,
            Some([byte, ..]) if *byte != quote => 1,
            _ => return length + 1,
        };
    }
}

/// Returns 1 for the dollar sign of a placeholder.
fn measure_dollar_quoted(text: &[u8]) -> usize {
    let tag_length = 2 + count_while(&text[1..], is_identifier_byte);
    match text.split_at_checked(tag_length) {
        Some((tag, rest)) if tag.ends_with(b"$") && !tag[1].is_ascii_digit() => {
            rest.windows(tag_length).position(|window| window == tag).unwrap_or(rest.len()) + 2 * tag_length
        }
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use super::ends_transaction;

    #[test]
    fn a_statement_that_ends_the_transaction_is_found_wherever_it_is() {
        for sql in [
            "rollback",
            "ROLLBACK WORK AND CHAIN",
            "ROLLBACK; SELECT 1 AS to",
            "SELECT 1;;\n\tAbort",
            "SELECT $1, a$b$ FROM t; END",
            "/* a /* nested */ comment */ COMMIT",
            "-- a comment\rCOMMIT",
            r#"SELECT 'a\', "b""", E'c\'''', $x$ $$ $x$; COMMIT"#,
            "PREPARE TRANSACTION 'name'",
            "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; END; END",
            "CREATE PROCEDURE p() BEGIN ATOMIC END; END",
        ] {
            assert!(ends_transaction(sql.as_bytes()), "{sql}");
        }
    }

    #[test]
    fn savepoints_quoted_text_and_comments_are_skipped() {
        for sql in [
            "",
            "ROLLBACK TO a; rollback transaction /* b */ to savepoint b",
            "SELECT CASE WHEN true THEN 1 END AS commit",
            r#"SELECT '; COMMIT', 1 AS "; COMMIT", E'\'; COMMIT', 'é''; COMMIT'"#,
            "DO $body$ BEGIN PERFORM $$;$$; END $body$",
            "SELECT 1 /* /* */ ; COMMIT */ -- ; COMMIT",
            "PREPARE transaction AS SELECT 1",
            "CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT 1; SELECT 2; END",
            "SELECT E'unterminated; COMMIT\\",
            "SELECT $$unterminated; COMMIT $",
            "/* unterminated; COMMIT",
            "$",
        ] {
            assert!(!ends_transaction(sql.as_bytes()), "{sql}");
        }
    }
}
