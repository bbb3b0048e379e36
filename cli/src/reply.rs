//! Decoding the daemon's replies.

use std::io;

use codexd_proto::api;
use codexd_proto::replies::{Envelope, Wrapped};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::failure::{Failure, Result};
use crate::print;

pub struct Reply<T> {
    /// What `--json` prints. It keeps the members that `body` does not know.
    pub json: Value,
    pub body: T,
}

impl<T: DeserializeOwned> Reply<T> {
    /// Reads the message that ends a call. A failed call gives `Failure::Operation`.
    pub fn read(message: &api::Reply) -> Result<Self> {
        let json = receive(message)?;
        if !message.failed {
            return Self::decode(json);
        }
        let envelope: Envelope = decode(&json)?;
        let Some(error) = envelope.error else {
            return Err(Failure::Undecodable(serde_json::Error::missing_field("error")));
        };
        Err(Failure::Operation(Box::new(Reply { json, body: error })))
    }

    pub fn decode(json: Value) -> Result<Self> {
        let body = decode(&json)?;
        Ok(Self { json, body })
    }
}

impl<T> Reply<T> {
    /// Adds the members of a struct to the JSON, in place of any that have the same names.
    pub fn amend_json(&mut self, members: &impl Serialize) -> Result<()> {
        let members = serde_json::to_value(members).map_err(io::Error::from)?;
        if let (Value::Object(json), Value::Object(members)) = (&mut self.json, members) {
            json.extend(members);
        }
        Ok(())
    }
}

impl<T> Reply<Wrapped<T>> {
    /// Drops the wrapper from both the body and the JSON.
    pub fn into_result(self) -> Result<Reply<T>> {
        let json: Wrapped<Value> = decode(&self.json)?;
        Ok(Reply { json: json.result, body: self.body.result })
    }
}

/// Parses a reply of any form, and shows its warning about the store, if it has one.
pub fn receive(message: &api::Reply) -> Result<Value> {
    let json = parse(&message.json)?;
    if let Ok(Envelope { store_warning: Some(warning), .. }) = Envelope::deserialize(&json) {
        print::note(&format!("Note: {warning}"));
    }
    Ok(json)
}

pub fn parse(json: &[u8]) -> Result<Value> {
    Ok(serde_json::from_slice(json).map_err(io::Error::from)?)
}

pub fn decode<T: DeserializeOwned>(json: &Value) -> Result<T> {
    T::deserialize(json).map_err(Failure::Undecodable)
}
