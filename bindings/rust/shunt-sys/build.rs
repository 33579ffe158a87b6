//! Finds the installed library through pkg-config.

use std::path::{Path, PathBuf};
use std::process::{exit, Command};
use std::{env, fs, io};

const LIBRARY: &str = "libshunt.so.1";

fn pkg_config(query: &str) -> Result<String, String> {
    let program = env::var_os("PKG_CONFIG").unwrap_or_else(|| "pkg-config".into());
    let package = concat!("shunt >= ", env!("CARGO_PKG_VERSION"));
    let output = Command::new(program).args(["--print-errors", query, package]).output();
    match output.map_err(|error| format!("pkg-config could not be run: {error}"))? {
        output if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).trim().replace("\\ ", " ")),
        output => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
    }
}

/// A dependency cannot give a program a run path, but `cargo run` and `cargo test` let the loader search `OUT_DIR`.
fn expose(library: &Path, folder: &Path) -> io::Result<()> {
    for name in [LIBRARY, "libshunt.so"] {
        let link = folder.join(name);
        if link.is_symlink() {
            fs::remove_file(&link)?;
        }
        std::os::unix::fs::symlink(library, link)?;
    }
    Ok(())
}

fn main() -> io::Result<()> {
    for variable in ["PKG_CONFIG", "PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"] {
        println!("cargo:rerun-if-env-changed={variable}");
    }
    let libdir = pkg_config("--variable=libdir").unwrap_or_else(|reason| {
        eprintln!("{reason}\nRun Shunt's `scripts/install PREFIX`, and add PREFIX/lib/pkgconfig to PKG_CONFIG_PATH.");
        exit(1)
    });
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    expose(&Path::new(&libdir).join(LIBRARY), &folder)?;
    println!("cargo:rustc-link-search=native={}", folder.display());
    println!("cargo:rustc-link-lib=dylib=shunt");
    println!("cargo:libdir={libdir}");
    Ok(())
}
