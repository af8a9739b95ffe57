//! Gives the library a name by which `dlopen` finds the preloaded copy, whatever its file is called.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcommtrace.so");
}
