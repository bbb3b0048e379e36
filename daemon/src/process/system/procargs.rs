//! The format in which macOS gives a process's arguments and environment.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

pub struct ProcArgs {
    pub arguments: Vec<String>,
    /// Empty for the system's own programs.
    pub variables: HashMap<OsString, OsString>,
}

impl ProcArgs {
    /// The bytes are the number of arguments, the program's path, padding, the arguments, and the
    /// variables up to an empty string.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (count, rest) = bytes.split_first_chunk()?;
        let count = usize::try_from(i32::from_ne_bytes(*count)).ok()?;
        let mut strings = rest.split(|byte| *byte == 0).skip(1).skip_while(|it| it.is_empty());
        let arguments =
            strings.by_ref().take(count).map(|it| String::from_utf8_lossy(it).into()).collect();
        let variable = |entry: &[u8]| {
            let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
            Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
        };
        let variables = strings.take_while(|it| !it.is_empty()).filter_map(variable).collect();
        Some(Self { arguments, variables })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{hash_map, vec};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn arguments_are_never_taken_for_variables(
            rest in vec("[a=]{0,3}", 0..4),
            variables in hash_map("[A-C]", "[b=]{0,3}", 0..3),
            padding in 1..8usize,
        ) {
            let arguments = [vec!["sh".to_owned()], rest].concat();
            let entries = variables.iter().map(|(name, value)| format!("{name}={value}"));
            let strings: String = arguments.iter().cloned().chain(entries).map(|it| it + "\0").collect();
            let text = format!("/bin/sh{}{strings}\0ptr_munge=1\0", "\0".repeat(padding));
            let bytes = [&(arguments.len() as i32).to_ne_bytes(), text.as_bytes()].concat();
            let parsed = ProcArgs::parse(&bytes).unwrap();
            prop_assert_eq!(parsed.arguments, arguments);
            prop_assert_eq!(parsed.variables, variables.into_iter().map(|(a, b)| (a.into(), b.into())).collect());
        }
    }
}
