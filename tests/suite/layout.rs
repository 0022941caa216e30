//! The import rule of `docs/architecture.md`, checked on the sources of both libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::visit::{self, Visit};
use syn::{ItemMod, ItemUse, UseTree, Visibility};

const PAGE: &str = include_str!("../../docs/architecture.md");

type Module = Vec<String>;

/// What one crate's modules name, outside their tests.
#[derive(Default)]
struct Sources {
    modules: BTreeSet<Module>,
    /// Where each imported name comes from, by the module that imports it.
    imports: BTreeMap<(Module, String), Module>,
    /// Each path that a module uses for itself, and does not only pass on.
    uses: Vec<(Module, Module)>,
    current: Module,
}

impl Sources {
    fn of(package: &str) -> Self {
        let mut sources = Self::default();
        let root = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("..")
            .join(package);
        sources.read(&root.join("src/lib.rs"), &root.join("src"));
        sources
    }

    fn read(&mut self, file: &Path, folder: &Path) {
        let parsed = syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap();
        self.modules.insert(self.current.clone());
        self.visit_file(&parsed);
        for item in &parsed.items {
            if let syn::Item::Mod(child @ ItemMod { content: None, .. }) = item
                && !is_test(child)
            {
                let name = child.ident.to_string();
                let inner = folder.join(name.trim_start_matches('_'));
                let files = [inner.with_extension("rs"), inner.join("mod.rs")];
                self.current.push(name);
                self.read(files.iter().find(|file| file.exists()).unwrap(), &inner);
                self.current.pop();
            }
        }
    }

    fn absolute(&self, path: &[String]) -> Module {
        let mut module = self.current.clone();
        for word in path {
            match word.as_str() {
                "crate" => module.clear(),
                "super" => drop(module.pop()),
                "self" => {}
                _ => module.push(word.clone()),
            }
        }
        module
    }

    /// The module that defines what a path names, through any re-exports.
    fn home(&self, path: &[String], depth: usize) -> Module {
        let known = (0..=path.len())
            .rfind(|length| self.modules.contains(&path[..*length]))
            .unwrap();
        let import = path
            .get(known)
            .and_then(|name| self.imports.get(&(path[..known].into(), name.clone())));
        match import {
            Some(from) if depth < 8 => self.home(&[from, &path[known + 1..]].concat(), depth + 1),
            _ => path[..known].into(),
        }
    }

    /// Which module imports which, for each two with the same parent. A child is a part of its parent.
    fn edges(&self) -> BTreeSet<(Module, Module)> {
        let edge = |(from, path): &(Module, Module)| {
            let to = self.home(path, 0);
            let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
            Some((from.get(..=shared)?.into(), to.get(..=shared)?.into()))
        };
        self.uses.iter().filter_map(edge).collect()
    }
}

fn is_test(module: &ItemMod) -> bool {
    let mut conditions = module
        .attrs
        .iter()
        .filter_map(|it| it.meta.require_list().ok());
    conditions.any(|it| it.path.is_ident("cfg") && it.tokens.to_string().contains("test"))
}

fn leaves(tree: &UseTree, before: &[String]) -> Vec<(String, Module)> {
    let with = |word: &syn::Ident| [before, &[word.to_string()]].concat();
    match tree {
        UseTree::Path(path) => leaves(&path.tree, &with(&path.ident)),
        UseTree::Name(name) => vec![(name.ident.to_string(), with(&name.ident))],
        UseTree::Rename(name) => vec![(name.rename.to_string(), with(&name.ident))],
        UseTree::Glob(_) => vec![("*".into(), before.into())],
        UseTree::Group(group) => group
            .items
            .iter()
            .flat_map(|tree| leaves(tree, before))
            .collect(),
    }
}

impl Visit<'_> for Sources {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        if module.content.is_some() && !is_test(module) {
            self.current.push(module.ident.to_string());
            self.modules.insert(self.current.clone());
            visit::visit_item_mod(self, module);
            self.current.pop();
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        for (name, path) in leaves(&item.tree, &[]) {
            let path = self.absolute(&path);
            self.imports
                .insert((self.current.clone(), name), path.clone());
            if matches!(item.vis, Visibility::Inherited) {
                self.uses.push((self.current.clone(), path));
            }
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let words = Vec::from_iter(path.segments.iter().map(|it| it.ident.to_string()));
        if words.len() > 1 && ["crate", "super"].contains(&words[0].as_str()) {
            self.uses
                .push((self.current.clone(), self.absolute(&words)));
        }
        visit::visit_path(self, path);
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for package in ["outbox-macros", "outbox-core", "outbox-runtime"] {
        let mut edges = Sources::of(package).edges();
        // Whatever imports nothing, or is imported by nothing, is in no circle.
        while let Some(outside) = edges.iter().find(|(from, to)| {
            edges.iter().all(|(other, _)| other != to)
                || edges.iter().all(|(_, other)| other != from)
        }) {
            edges.remove(&outside.clone());
        }
        let circles = edges
            .iter()
            .map(|(from, to)| format!("{} -> {}", from.join("::"), to.join("::")));
        assert_eq!(Vec::from_iter(circles), [""; 0], "in {package}");
    }
}

#[test]
fn a_folder_imports_only_those_above_it_in_the_map() {
    for package in ["outbox-core", "outbox-runtime"] {
        let map = PAGE.split(&format!("{package}/src/\n")).nth(1).unwrap();
        let lines = map.lines().take_while(|line| line.starts_with("  "));
        let order = Vec::from_iter(lines.filter_map(|line| line.split_whitespace().next()));
        let place = |module: &Module| {
            let is_it = |name: &&str| {
                name.split(['/', '.']).next() == Some(module[0].trim_start_matches('_'))
            };
            order
                .iter()
                .position(is_it)
                .unwrap_or_else(|| panic!("the map lacks {module:?}"))
        };
        let edges = Sources::of(package).edges();
        let edges = Vec::from_iter(edges.iter().filter(|(from, _)| from.len() == 1));
        assert!(edges.len() > 20, "{edges:?}");
        for (from, to) in edges {
            assert!(
                place(from) > place(to),
                "in {package}, {from:?} imports {to:?}"
            );
            assert_ne!((&*from[0], &*to[0]), ("consumer", "relay"));
        }
    }
}
