//! Container images of one layer, as OCI archives. Making one needs no container engine and no root.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{VERSION, sources, tree};
use crate::paths;
use crate::process::{Run, command};

const MEDIA_TYPE: &str = "application/vnd.oci.image";

/// Builds the Containerfile into `dist`, with `binary` as the file that it copies.
pub fn of_agent(binary: &Path, dist: &Path) -> Result<PathBuf> {
    let containerfile = fs::read_to_string(sources().join("Containerfile"))?;
    let (destination, config) = interpret(&containerfile)?;
    let root = tempfile::tempdir_in(paths::target())?;
    paths::copy(binary, &root.path().join(destination))?;
    tree::add_documents(root.path())?;
    let archive = dist.join(format!("pagestall_{VERSION}_{}.oci.tar", architecture()));
    write(root.path(), ("pagestall", VERSION), &config, &archive)?;
    Ok(archive)
}

/// Where a Containerfile puts the binary, and the settings that it gives the image.
fn interpret(containerfile: &str) -> Result<(&str, Value)> {
    let (mut destination, mut variables, mut config) = (None, Vec::new(), json!({}));
    let is_instruction = |line: &&str| !line.is_empty() && !line.starts_with('#');
    for line in containerfile.lines().filter(is_instruction) {
        match line.split_once(' ').unwrap_or_default() {
            ("FROM", "scratch") => {}
            ("COPY", files) if destination.is_none() && files.starts_with("pagestall /") => {
                destination = files.strip_prefix("pagestall /");
            }
            ("ENV", variable) if !variable.contains([' ', '"', '$']) => variables.push(variable),
            ("EXPOSE", port) => config["ExposedPorts"][format!("{port}/tcp")] = json!({}),
            ("ENTRYPOINT", words) => config["Entrypoint"] = serde_json::from_str(words)?,
            ("CMD", words) => config["Cmd"] = serde_json::from_str(words)?,
            _ => bail!("this line of the Containerfile needs a container engine: {line}"),
        }
    }
    config["Env"] = json!(variables);
    let destination = destination.context("the Containerfile does not copy the binary")?;
    Ok((destination, config))
}

/// Packs the files under `root` as the image `name:tag`. The same files give the same bytes.
pub fn write(root: &Path, (name, tag): (&str, &str), config: &Value, archive: &Path) -> Result<()> {
    let work = tempfile::tempdir_in(paths::target())?;
    let (layout, layer) = (work.path().join("layout"), work.path().join("layer"));
    let add_blob = |kind: &str, bytes: &[u8]| {
        let hash = String::from_iter(Sha256::digest(bytes).iter().map(|it| format!("{it:02x}")));
        let path = format!("blobs/sha256/{hash}");
        let descriptor = json!({
            "mediaType": format!("{MEDIA_TYPE}.{kind}"),
            "digest": format!("sha256:{hash}"),
            "size": bytes.len(),
        });
        paths::write(&layout.join(&path), bytes).map(|()| (descriptor, path))
    };

    tar(root, &layer)?;
    let (layer, layer_path) = add_blob("layer.v1.tar", &paths::read(&layer)?)?;
    let config = json!({
        "architecture": architecture(),
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let (config, config_path) = add_blob("config.v1+json", config.to_string().as_bytes())?;
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{MEDIA_TYPE}.manifest.v1+json"),
        "config": config,
        "layers": [layer],
    });
    let (mut manifest, _) = add_blob("manifest.v1+json", manifest.to_string().as_bytes())?;
    manifest["annotations"] = json!({
        // The full name that a runtime takes `name:tag` to mean.
        "io.containerd.image.name": format!("docker.io/library/{name}:{tag}"),
        "org.opencontainers.image.ref.name": tag,
    });
    let for_docker = json!([{
        "Config": config_path,
        "RepoTags": [format!("{name}:{tag}")],
        "Layers": [layer_path],
    }]);
    for (file, contents) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        (
            "index.json",
            json!({"schemaVersion": 2, "manifests": [manifest]}),
        ),
        ("manifest.json", for_docker),
    ] {
        paths::write(&layout.join(file), contents.to_string())?;
    }
    tar(&layout, archive)
}

fn tar(dir: &Path, archive: &Path) -> Result<()> {
    let entries = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name()));
    let mut names = entries.collect::<Result<Vec<_>>>()?;
    names.sort();
    command("tar")
        .args([
            "--create",
            "--sort=name",
            "--mtime=@0",
            "--mode=u=rwX,go=rX",
        ])
        .args(["--owner=0", "--group=0", "--numeric-owner", "--file"])
        .arg(archive)
        .args(names)
        .current_dir(dir)
        .run()
}

/// As Go names it.
fn architecture() -> &'static str {
    match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instruction_that_would_be_lost_is_refused() {
        let known = "FROM scratch\nCOPY pagestall /bin/it\nENV A=b\n";
        let expected = ("bin/it", json!({"Env": ["A=b"]}));
        assert_eq!(interpret(known).unwrap(), expected);
        for line in ["RUN true", "FROM debian", "COPY more /more", "ENV A=b C=d"] {
            let error = interpret(&format!("{known}{line}")).unwrap_err();
            assert!(error.to_string().ends_with(line), "{error}");
        }
    }
}
