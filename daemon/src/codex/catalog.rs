//! The installed Codex's own description of its protocol, generated once for each binary.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use codexd_proto::replies::Code;
use codexd_proto::{Home, ids};
use serde_json::{Map, Value, json};
use tokio::sync::Mutex;

use super::Program;
use crate::error::{Context, Raise, Result};
use crate::json::{self, entries, members};
use crate::process::helper::Helper;
use crate::{disk, text};

/// The files that describe the four directions, by their names here.
pub const DIRECTIONS: [(&str, &str); 4] = [
    ("client_request", "ClientRequest"),
    ("client_notification", "ClientNotification"),
    ("server_request", "ServerRequest"),
    ("server_notification", "ServerNotification"),
];

/// How many catalogs stay on disk beside a new one.
const KEPT: usize = 2;

/// Holds the catalog last used.
#[derive(Default)]
pub struct Catalogs(Mutex<Option<Arc<Catalog>>>);

pub struct Catalog {
    directory: PathBuf,
    pub version: String,
    pub requests: MethodSchemas,
}

/// The methods of one direction.
pub struct MethodSchemas {
    pub sha256: String,
    pub by_name: BTreeMap<String, MethodSchema>,
    /// The definitions of the stable and of the experimental schema.
    definitions: [Value; 2],
}

pub struct MethodSchema {
    pub stable: bool,
    pub description: String,
    pub needs_params: bool,
    params: Value,
}

impl Catalogs {
    pub async fn of(&self, home: &Home, program: &Program) -> Result<Arc<Catalog>> {
        let mut last = self.0.lock().await;
        let all = home.state.join("schemas");
        let directory = all.join(&program.stamp()[..16]);
        if let Some(catalog) = last.as_ref().filter(|catalog| catalog.directory == directory) {
            return Ok(catalog.clone());
        }
        if !directory.join("version").exists() {
            forget_oldest(&all);
            generate(program, &directory).await?;
        }
        let version = fs::read_to_string(directory.join("version")).context(directory.display())?;
        let requests = MethodSchemas::read(&directory, "ClientRequest")?;
        Ok(last.insert(Arc::new(Catalog { directory, version, requests })).clone())
    }
}

/// Each upgrade of Codex brings a few megabytes more.
fn forget_oldest(catalogs: &Path) {
    let mut all = disk::entries(catalogs);
    all.sort_by_key(|path| Reverse(fs::metadata(path).and_then(|it| it.modified()).ok()));
    for old in all.iter().skip(KEPT) {
        let _ = disk::remove(old);
    }
}

async fn generate(program: &Program, directory: &Path) -> Result<()> {
    fs::create_dir_all(directory).context(directory.display())?;
    let run = async |arguments: &[&str]| {
        let mut codex = tokio::process::Command::new(&program.path);
        codex
            .args(arguments)
            .env_clear()
            .envs(program.environment.variables())
            .current_dir(directory);
        let output = tokio::time::timeout(Duration::from_secs(30), Helper::output(&mut codex));
        let output = output.await.context("running Codex")?.context("running Codex")?;
        if !output.status.success() {
            let said = text::preview(&String::from_utf8_lossy(&output.stderr), 300);
            return Err(Code::CliContractChanged
                .error(format_args!("Codex can't describe its protocol: {said}")));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let (_, _, version) = tokio::try_join!(
        run(&["app-server", "generate-json-schema", "--out", "stable"]),
        run(&["app-server", "generate-json-schema", "--experimental", "--out", "experimental"]),
        run(&["--version"]),
    )?;
    // The version file is written last, since it says that the rest is whole.
    fs::write(directory.join("version"), version.split_whitespace().last().unwrap_or_default())
        .context(directory.display())
}

impl Catalog {
    /// With `is_experimental`, a stable method has its experimental parameters too.
    pub fn direction(&self, file: &str, is_experimental: bool) -> Result<MethodSchemas> {
        let mut all = MethodSchemas::read(&self.directory, file)?;
        if is_experimental {
            all.definitions[0] = all.definitions[1].clone();
        }
        Ok(all)
    }

    pub fn schema(&self, name: &str) -> Result<Value> {
        Ok(read(&self.directory.join(format!("experimental/{name}.json")))?.0)
    }
}

impl MethodSchemas {
    fn read(directory: &Path, file: &str) -> Result<Self> {
        let [stable, experimental] = ["stable", "experimental"]
            .map(|channel| read(&directory.join(format!("{channel}/{file}.json"))));
        let (mut stable, _) = stable?;
        let (mut experimental, sha256) = experimental?;
        let mut by_name = BTreeMap::new();
        for (schema, stable) in [(&experimental, false), (&stable, true)] {
            for method in members(&schema["oneOf"]) {
                let name = method["properties"]["method"]["enum"][0]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned();
                let description = method["description"].as_str().unwrap_or_default().to_owned();
                let needs_params = members(&method["required"]).any(|member| member == "params");
                by_name.insert(
                    name,
                    MethodSchema {
                        stable,
                        description,
                        needs_params,
                        params: method["properties"]["params"].clone(),
                    },
                );
            }
        }
        Ok(Self {
            sha256,
            by_name,
            definitions: [&mut stable, &mut experimental].map(|it| json::take(it, "definitions")),
        })
    }

    /// An object whose member `params` is the method's, with all the definitions that it needs.
    pub fn arguments_schema(&self, method: &MethodSchema) -> Value {
        let mut schema = json!({"type": "object", "properties": {}});
        if !method.params.is_null() && method.params["type"] != "null" {
            schema["properties"]["params"] = method.params.clone();
        }
        if method.needs_params {
            schema["required"] = json!(["params"]);
        }
        let all = &self.definitions[usize::from(!method.stable)];
        let mut used = Map::new();
        let mut wanted = Vec::new();
        adapt(&mut schema, &mut wanted);
        while let Some(name) = wanted.pop() {
            if !used.contains_key(&name) {
                let mut definition = all[&name].clone();
                adapt(&mut definition, &mut wanted);
                used.insert(name, definition);
            }
        }
        schema["$defs"] = used.into();
        schema
    }
}

/// Rewrites a schema in the forms that strict MCP clients take, and notes what it refers to.
fn adapt(schema: &mut Value, references: &mut Vec<String>) {
    if *schema == true
        || entries(schema)
            .all(|(key, _)| matches!(key.as_str(), "description" | "default" | "title"))
    {
        let any = ["object", "array", "string", "number", "boolean", "null"]
            .map(|kind| json!({"type": kind}));
        *schema = json!({"anyOf": any});
    }
    let Some(schema) = schema.as_object_mut() else { return };
    schema
        .retain(|key, value| key != "format" && !(key == "additionalProperties" && *value == true));
    for (key, value) in schema {
        match (key.as_str(), value) {
            ("$ref", Value::String(target)) => {
                references.push(target.trim_start_matches("#/definitions/").to_owned());
                *target = target.replace("#/definitions/", "#/$defs/");
            }
            ("properties", Value::Object(members)) => {
                members.values_mut().for_each(|member| adapt(member, references))
            }
            ("anyOf" | "oneOf" | "allOf", Value::Array(all)) => {
                all.iter_mut().for_each(|one| adapt(one, references))
            }
            ("items" | "additionalProperties", inner) if *inner != false => {
                adapt(inner, references)
            }
            _ => {}
        }
    }
}

/// A schema, and the SHA-256 of its file.
fn read(path: &Path) -> Result<(Value, String)> {
    let bytes = fs::read(path).context(path.display())?;
    Ok((serde_json::from_slice(&bytes).context(path.display())?, ids::sha256(&bytes)))
}
