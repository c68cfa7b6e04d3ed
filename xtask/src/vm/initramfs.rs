//! The guest's whole file system: busybox, kernel modules and programs from this machine.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::cmd;

use crate::host::Host;

pub struct Initramfs<'a> {
    host: &'a Host,
    root: TempDir,
}

impl<'a> Initramfs<'a> {
    pub fn new(host: &'a Host) -> Result<Self> {
        let root = tempfile::Builder::new().permissions(Permissions::from_mode(0o755)).tempdir()?;
        let initramfs = Self { host, root };
        initramfs.script("init", include_str!("init.sh"))?;
        Ok(initramfs)
    }

    pub fn script(&self, path: &str, text: &str) -> Result<()> {
        let path = self.root.path().join(path);
        self.host.sh.write_file(&path, text)?;
        Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
    }

    pub fn file(&self, source: &Path, path: impl AsRef<Path>) -> Result<()> {
        let path = self.root.path().join(path);
        self.host.sh.create_dir(path.parent().context("a file needs a name")?)?;
        Ok(self.host.sh.copy_file(source, path)?)
    }

    /// Puts a program in the guest's PATH, and its shared libraries where they are here.
    pub fn program(&self, program: &Path, name: impl AsRef<Path>) -> Result<()> {
        let program = self.host.find(program)?;
        self.file(&program, Path::new("usr/local/bin").join(name))?;
        // ldd fails on scripts and static programs, which need no libraries.
        let ldd = cmd!(self.host.sh, "ldd {program}").env_remove("LD_LIBRARY_PATH");
        for word in ldd.ignore_status().ignore_stderr().read()?.split_whitespace() {
            if let Some(inside) = word.strip_prefix('/') {
                self.file(word.as_ref(), inside)?;
            }
        }
        Ok(())
    }

    /// The guest loads these in the given order.
    pub fn modules(&self, files: &[PathBuf]) -> Result<()> {
        files.iter().enumerate().try_for_each(|(position, file)| {
            let name = file.file_name().context("a module needs a name")?;
            self.file(file, Path::new(&format!("modules/{position:03}")).join(name))
        })
    }

    pub fn pack(&self, archive: &Path) -> Result<()> {
        let pack = cmd!(self.host.sh, "sh -c 'find . | busybox cpio -o -H newc -R 0:0'");
        let mut pack = Command::from(pack);
        let output = pack.current_dir(&self.root).stdout(File::create(archive)?).output()?;
        ensure!(output.status.success(), "cpio: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }
}
