//! What the paths given to `events_in!` or `handlers_in!` hold.

/// Links the paths' crates, and calls a `find_…` function with the paths as text.
#[doc(hidden)]
#[macro_export]
macro_rules! __find_in {
    ($find:ident: $($first:ident $(:: $rest:ident)* $(= $defined_as:literal)?),+ $(,)?) => {{
        $(
            // A crate that is never named is not linked, and what it registers vanishes in silence.
            #[allow(unused_imports)]
            use $first $(:: $rest)*::{};
        )+
        $crate::__private::$find(::core::module_path!(), &[$(
            [
                $($defined_as,)?
                ::core::concat!(::core::stringify!($first) $(, "::", ::core::stringify!($rest))*),
            ][0]
        ),+])
    }};
}

/// The registered items under the paths, as those were written in the module `caller`, and the
/// paths that hold none.
pub(crate) fn find<T: inventory::Collect>(
    caller: &str,
    paths: &[&'static str],
    module: fn(&T) -> &str,
) -> (Vec<&'static T>, Vec<&'static str>) {
    let all = || inventory::iter::<T>.into_iter();
    let is_under = |item: &T, root: &[&str]| segments(module(item)).starts_with(root);
    let (mut roots, mut empty_paths) = (Vec::new(), Vec::new());
    for &path in paths {
        let mut readings = readings(caller, path).into_iter();
        match readings.find(|root| all().any(|item| is_under(item, root))) {
            Some(root) => roots.push(root),
            None => empty_paths.push(path),
        }
    }
    let found = all().filter(|item| roots.iter().any(|root| is_under(item, root)));
    (found.collect(), empty_paths)
}

/// The modules that a path can mean, in the compiler's order: a local module hides a dependency.
fn readings<'a>(caller: &'a str, path: &'a str) -> Vec<Vec<&'a str>> {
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

fn segments(path: &str) -> Vec<&str> {
    let segments = path.split("::");
    segments.map(|name| name.trim_start_matches("r#")).collect()
}
