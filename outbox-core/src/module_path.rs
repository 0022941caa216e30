//! What a path given to `events_in!` or `handlers_in!` means.

/// The modules that a path can mean, in the compiler's order: a local module hides a dependency.
pub(crate) fn readings<'a>(caller: &'a str, path: &'a str) -> Vec<Vec<&'a str>> {
    let path = segments(path);
    let mut local = segments(caller);
    for &segment in &path {
        match segment {
            "crate" => local.truncate(1),
            "super" => drop(local.pop()),
            "self" => {}
            name => local.push(name),
        }
    }
    vec![local, path]
}

pub(crate) fn segments(path: &str) -> Vec<&str> {
    let segments = path.split("::");
    segments.map(|name| name.trim_start_matches("r#")).collect()
}
