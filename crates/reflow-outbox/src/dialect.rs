//! How SQLite and Postgres spell the same statement.

/// What the dialects spell differently: name, SQLite, Postgres. A statement writes `{name a b}`.
/// Times cross the boundary as milliseconds since 1970.
const MACROS: &[(&str, &str, &str)] = &[
    // SQL's own empty braces.
    ("", "{}", "{}"),
    (
        "now",
        "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)",
        "CAST(floor(extract(epoch FROM statement_timestamp()) * 1000) AS BIGINT)",
    ),
    (
        "millis",
        "CAST(round(unixepoch(#0, 'subsec') * 1000) AS INTEGER)",
        "CAST(floor(extract(epoch FROM #0) * 1000) AS BIGINT)",
    ),
    ("timestamp", "datetime('now', 'subsec')", "now()"),
    ("timestamp_of", "datetime(#0 / 1000.0, 'unixepoch', 'subsec')", "to_timestamp(#0 / 1000.0)"),
    ("patch", "jsonb_patch(#0, #1)", "#0 || CAST(#1 AS jsonb)"),
    ("text", "json(#0)", "CAST(#0 AS TEXT)"),
    ("without", "jsonb_remove(#0, '$.' || #1)", "#0 - #1"),
    (
        "in",
        "IN (SELECT value FROM json_each(#0))",
        "IN (SELECT CAST(value AS BIGINT) FROM json_array_elements_text(CAST(#0 AS json)))",
    ),
    // Without the range, a plan that is made while the table is small goes on reading all of it.
    (
        "among",
        "IN (SELECT id FROM #0)",
        "= ANY(ARRAY(SELECT id FROM #0)) AND id BETWEEN (SELECT min(id) FROM #0) AND (SELECT max(id) FROM #0)",
    ),
    // Followed by a query and `))`.
    ("one_of", "IN (SELECT * FROM (", "= ANY(ARRAY("),
    ("list", "jsonb_array(#0)", "ARRAY[#0]"),
    // A SQLite transaction of ours holds the database's only write lock from its start.
    ("for_update", "", "FOR NO KEY UPDATE OF river_job"),
    ("by_lease", "INDEXED BY reflow_held", ""),
    ("or_skip", "", "SKIP LOCKED"),
    ("unless_locked", "", "FOR NO KEY UPDATE SKIP LOCKED"),
    ("for_share", "", "FOR SHARE OF river_job"),
    // These two keep a statement to one of our partial indexes.
    ("by", "INDEXED BY #0", ""),
    ("is", "state = '#0'", "(state = '#0') IS TRUE"),
    // No later than the `{timestamp}` of any statement that follows in the transaction.
    (
        "began",
        "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)",
        "CAST(floor(extract(epoch FROM now()) * 1000) AS BIGINT)",
    ),
    // A table whose one column `r` is a JSON array, and ways to read its elements.
    ("rows", "(SELECT value AS r FROM json_each(#0)) AS given", "jsonb_array_elements(CAST(#0 AS jsonb)) AS given (r)"),
    ("int", "(r ->> #0)", "CAST(r ->> #0 AS BIGINT)"),
    ("json", "jsonb(r -> #0)", "r -> #0"),
    ("bytes", "unhex(r ->> #0)", "decode(r ->> #0, 'hex')"),
    ("state", "r ->> #0", "CAST(r ->> #0 AS river_job_state)"),
    (
        "in_millis",
        "datetime(unixepoch('subsec') + (r ->> #0) / 1000.0, 'unixepoch', 'subsec')",
        "CASE r ->> #0 WHEN '0' THEN now() ELSE statement_timestamp() + CAST(r ->> #0 AS BIGINT) * INTERVAL '1 ms' END",
    ),
    // River's unique index, and the states in which a key counts.
    (
        "unique_key",
        "",
        "(unique_key) WHERE unique_key IS NOT NULL AND unique_states IS NOT NULL
            AND river_job_state_in_bitmask(unique_states, state)",
    ),
    ("every_state", "255", "B'11111111'"),
];

pub(crate) fn expand(template: &str, sqlite: bool) -> String {
    let mut parts = template.split(['{', '}']);
    let mut text = String::with_capacity(2 * template.len());
    while let Some(plain) = parts.next() {
        text.push_str(plain);
        let Some(call) = parts.next() else { break };
        let mut words = call.split(' ');
        let name = words.next();
        let (_, for_sqlite, for_postgres) = (MACROS.iter())
            .find(|(known, ..)| name == Some(known))
            .expect("statements are ours, and use only known macros");
        let body = if sqlite { for_sqlite } else { for_postgres }.to_string();
        let holes = ["#0", "#1"].into_iter().zip(words);
        text.push_str(&holes.fold(body, |body, (hole, word)| body.replace(hole, word)));
    }
    text
}

/// The table `given`, with these columns, from the parameters that start at `first`. SQLite has one, a JSON
/// array of rows. Postgres has an array for each column.
pub(crate) fn given<'a>(names: impl Iterator<Item = &'a str> + Clone, first: usize, sqlite: bool) -> String {
    let list = |item: &dyn Fn(usize, &str) -> String| {
        Vec::from_iter(names.clone().enumerate().map(|(place, name)| item(place, name))).join(", ")
    };
    if sqlite {
        let columns = list(&|place, name| format!("value ->> {place} AS {name}"));
        return format!("(SELECT {columns} FROM json_each(${first})) AS given");
    }
    // A planner that saw how long the arrays are would plan again for each batch.
    let arrays = list(&|place, _| format!("(SELECT ${})", first + place));
    format!("unnest({arrays}) AS given ({})", list(&|_, name| name.into()))
}
