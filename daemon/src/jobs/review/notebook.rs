//! Jupyter notebooks, whose outputs are most of their bytes.

use serde_json::Value;

use crate::git::hunks;
use crate::json::members;

pub const NOTE: &str = "The next file is a notebook. Only its cells are shown, so these line numbers are not the file's:\n";

/// A change to a notebook, without the outputs.
pub struct Cells {
    /// The cells before the change, as text.
    pub old: String,
    pub hunks: String,
    pub has_other_outputs: bool,
}

/// `None` unless each version is a notebook, or is empty.
pub fn cells(old: &str, hunks: &str) -> Option<Cells> {
    let new = hunks::apply(old, hunks)?;
    let (old, old_outputs) = split(old)?;
    let (new, new_outputs) = split(&new)?;
    Some(Cells {
        hunks: hunks::between(&old, &new),
        old,
        has_other_outputs: old_outputs != new_outputs,
    })
}

/// The cells as text, and their outputs, attachments and metadata.
fn split(notebook: &str) -> Option<(String, Vec<Value>)> {
    let mut text = String::new();
    let mut outputs = Vec::new();
    if notebook.is_empty() {
        return Some((text, outputs));
    }
    let notebook: Value = serde_json::from_str(notebook.trim_start_matches('\u{feff}')).ok()?;
    text += &format!("# kernel: {}\n", notebook["metadata"]["kernelspec"]["name"]);
    outputs.push(notebook["metadata"].clone());
    for cell in notebook["cells"].as_array()? {
        text += &format!("# %% [{}]\n", cell["cell_type"].as_str()?);
        let source = &cell["source"];
        text.extend(source.as_str().into_iter().chain(members(source).filter_map(Value::as_str)));
        text.push('\n');
        outputs.extend(
            members(&cell["outputs"])
                .chain(["attachments", "metadata"].map(|name| &cell[name]))
                .cloned(),
        );
    }
    Some((text, outputs))
}
