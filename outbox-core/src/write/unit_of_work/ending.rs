//! Recognising SQL that ends the transaction, which would part the state from its events.

/// Judges by the first words alone, so it costs the same for any statement.
pub(super) fn ends_transaction(sql: &str, implicit_commits: &[&str]) -> bool {
    let words = after_comments(sql).split(|c: char| c.is_whitespace() || c == ';');
    let mut words = words.filter(|word| !word.is_empty()).take(4);
    let first = words.next().unwrap_or_default();
    let is = |word: &str, any: &[&str]| any.iter().any(|it| word.eq_ignore_ascii_case(it));
    if is(first, &["ROLLBACK"]) {
        return !words.any(|word| is(word, &["TO"]));
    }
    is(first, &["COMMIT", "END", "ABORT"])
        || is(first, implicit_commits)
            && !words.any(|word| is(word, &["TEMPORARY", "ATOMIC", "PREPARE"]))
}

fn after_comments(mut sql: &str) -> &str {
    loop {
        sql = sql.trim_start();
        let end = match sql.as_bytes() {
            [b'/', b'*', ..] => "*/",
            [b'-', b'-', ..] | [b'#', ..] => "\n",
            _ => return sql,
        };
        sql = sql.split_once(end).map_or("", |(_, rest)| rest);
    }
}
