//! The places where debug information may lie. Nothing is downloaded.

use super::SourceSearch;
use super::elf::debug_link;
use ptslice_decoder::{Object, Origin};
use std::path::{Path, PathBuf};

const SYSTEM: &str = "/usr/lib/debug";
/// Keeps a walk for a module's file from wandering, and out of loops.
const MAX_DEPTH: usize = 10;

pub struct Search {
    release: Option<String>,
    named: Option<PathBuf>,
    recorded: Option<PathBuf>,
    given: Vec<PathBuf>,
    fetched: Option<PathBuf>,
    /// Where the modules of the vmlinux that was found should be.
    beside: Vec<PathBuf>,
}

impl Search {
    pub fn new(origin: &Origin, search: &SourceSearch) -> Self {
        Self {
            release: origin.kernel.clone().filter(|release| !release.contains('/')),
            named: search.vmlinux.clone(),
            recorded: origin.vmlinux.clone(),
            given: search.debug_dirs.clone(),
            fetched: search.fetched.clone(),
            beside: Vec::new(),
        }
    }

    pub fn is_named(&self, path: &Path) -> bool {
        self.named.as_deref() == Some(path)
    }

    pub fn look_beside(&mut self, vmlinux: &Path) {
        let Some(directory) =
            vmlinux.canonicalize().ok().and_then(|p| Some(p.parent()?.to_owned()))
        else {
            return;
        };
        let packaged =
            self.release.iter().map(|release| directory.join("../lib/modules").join(release));
        let has_modules =
            directory.join("modules.order").exists() || directory.join("kernel").exists();
        self.beside = packaged.chain(has_modules.then(|| directory.clone())).collect();
    }

    /// The likeliest first. Most don't exist.
    pub fn candidates(&self, object: &Object) -> Vec<PathBuf> {
        let mut by_id = self.fetched(object);
        by_id.extend(build_id(object).into_iter().flat_map(|id| self.by_build_id(id)));
        match object {
            Object::Kernel { .. } => {
                let known = self.named.iter().chain(&self.recorded).cloned();
                known.chain(by_id).chain(self.kernels()).collect()
            }
            Object::Module { name, .. } if !by_id.iter().any(|path| path.is_file()) => {
                self.module_trees().flat_map(|tree| modules_in(&tree, name)).collect()
            }
            Object::File { name, path, .. } => {
                [path.clone()].into_iter().chain(by_id).chain(self.linked(name, path)).collect()
            }
            _ => by_id,
        }
    }

    pub fn by_build_id(&self, build_id: &[u8]) -> Vec<PathBuf> {
        let id = hex(build_id);
        let Some((first, rest)) = id.split_at_checked(2) else { return Vec::new() };
        let linked = self.roots().map(|root| root.join(format!(".build-id/{first}/{rest}.debug")));
        let variable = |name| std::env::var_os(name).filter(|v| !v.is_empty()).map(PathBuf::from);
        let home = std::env::home_dir();
        let caches = [
            variable("DEBUGINFOD_CACHE_PATH"),
            variable("XDG_CACHE_HOME").map(|cache| cache.join("debuginfod_client")),
            home.as_ref().map(|home| home.join(".cache/debuginfod_client")),
            home.as_ref().map(|home| home.join(".debuginfod_client_cache")),
        ];
        let cached = caches.into_iter().flatten().map(|cache| cache.join(&id).join("debuginfo"));
        let perfs = home.iter().flat_map(|home| {
            ["debug", "elf"]
                .map(|file| home.join(format!(".debug/.build-id/{first}/{rest}/{file}")))
        });
        // debuginfod notes a miss with an empty file.
        let has_bytes = |path: &PathBuf| path.metadata().is_ok_and(|metadata| metadata.len() > 0);
        linked.chain(cached).chain(perfs).filter(has_bytes).collect()
    }

    /// Where `ptslice vm setup --source` would have put it.
    fn fetched(&self, object: &Object) -> Vec<PathBuf> {
        let (Some(directory), Some(id)) = (&self.fetched, build_id(object).map(hex)) else {
            return Vec::new();
        };
        match object {
            Object::Kernel { .. } => vec![directory.join(id).join("vmlinux")],
            Object::Module { name, .. } => {
                let file = format!("modules/{name}-{id}.ko.zst");
                let kernels = std::fs::read_dir(directory).into_iter().flatten().flatten();
                kernels.map(|kernel| kernel.path().join(&file)).collect()
            }
            _ => Vec::new(),
        }
    }

    fn roots(&self) -> impl Iterator<Item = &Path> {
        self.given.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM)])
    }

    fn kernels(&self) -> Vec<PathBuf> {
        let mut paths: Vec<_> = self.given.iter().map(|root| root.join("vmlinux")).collect();
        if let Some(release) = &self.release {
            for root in self.roots().chain([Path::new("/")]) {
                let names = [
                    format!("boot/vmlinux-{release}"),
                    format!("boot/vmlinux-{release}.debug"),
                    format!("lib/modules/{release}/vmlinux"),
                    format!("lib/modules/{release}/build/vmlinux"),
                    format!("usr/lib/modules/{release}/vmlinux.debug"),
                ];
                paths.extend(names.map(|name| root.join(name)));
            }
        }
        paths.push("vmlinux".into());
        paths
    }

    fn module_trees(&self) -> impl Iterator<Item = PathBuf> {
        let installed = self.release.iter().flat_map(|release| {
            [SYSTEM, "/"].map(|root| Path::new(root).join("lib/modules").join(release))
        });
        self.given.iter().chain(&self.beside).cloned().chain(installed)
    }

    /// Where gdb would look for the file that `.gnu_debuglink` names.
    fn linked(&self, name: &str, path: &Path) -> Vec<PathBuf> {
        let Some((link, directory)) = debug_link(path).zip(path.parent()) else {
            return Vec::new();
        };
        let ran_in = Path::new(name.trim_start_matches('/')).parent().unwrap_or(Path::new(""));
        let near = [directory.to_owned(), directory.join(".debug")];
        let directories = near.into_iter().chain(self.roots().map(|root| root.join(ran_in)));
        directories.map(|directory| directory.join(&link)).collect()
    }
}

/// A build tree lists its modules; any other is walked.
fn modules_in(tree: &Path, name: &str) -> Vec<PathBuf> {
    let is_it = |path: &Path| {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = file.trim_end_matches(".debug").strip_suffix(".ko");
        stem.is_some_and(|stem| stem.replace('-', "_") == name)
    };
    if let Ok(list) = std::fs::read_to_string(tree.join("modules.order")) {
        let listed = list.lines().map(|line| tree.join(line).with_extension("ko"));
        return listed.filter(|path| is_it(path)).collect();
    }
    let (mut found, mut todo) = (Vec::new(), vec![(tree.to_owned(), 0)]);
    while let Some((directory, depth)) = todo.pop() {
        for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
            if depth < MAX_DEPTH && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                todo.push((entry.path(), depth + 1));
            } else if is_it(&entry.path()) {
                found.push(entry.path());
            }
        }
    }
    found
}

pub fn build_id(object: &Object) -> Option<&[u8]> {
    match object {
        Object::Kernel { build_id, .. }
        | Object::Module { build_id, .. }
        | Object::File { build_id, .. } => build_id.as_deref(),
        _ => None,
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
