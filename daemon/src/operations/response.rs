//! A call's outcome in the form that its caller gets.

use codexd_proto::replies::{CallMeta, Code, ErrorBody, Wrapped};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::set::Set;
use crate::error::Error;

#[derive(Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Response {
    pub json: Map<String, Value>,
    /// The code of the error that `json` has, if the call has failed.
    #[serde(skip)]
    pub error: Option<Code>,
    /// The result's text blocks. With none, the JSON is the text.
    #[serde(skip)]
    pub texts: Vec<String>,
}

impl Response {
    /// `ok`, and then the members of the reply.
    pub fn of(set: Set, reply: &impl Serialize, failure: Option<&ErrorBody>) -> Self {
        let mut response = if set.wraps_results() {
            Self::bare(&Wrapped { result: reply }, failure)
        } else {
            Self::bare(reply, failure)
        };
        response.say_ok();
        response
    }

    /// Only the members of the reply.
    pub fn bare(reply: &impl Serialize, failure: Option<&ErrorBody>) -> Self {
        match serde_json::to_value(reply) {
            Ok(Value::Object(json)) => {
                Self { json, error: failure.map(|error| error.code), texts: Vec::new() }
            }
            Ok(_) => Error::internal("The reply is no JSON object.").into(),
            Err(cause) => Error::internal(cause).into(),
        }
    }

    /// Adds words on something that has happened beside the call.
    pub fn add_notice(&mut self, notice: Option<String>) {
        let Some(notice) = notice else { return };
        if !self.texts.is_empty() {
            self.texts.push(notice.clone());
        }
        self.json.insert("notice".to_owned(), notice.into());
    }

    pub fn lacks_meta_of_error(&self) -> bool {
        self.error.is_some() && !self.json.contains_key("meta")
    }

    pub fn add_meta(&mut self, meta: Option<CallMeta>) {
        self.json.extend(meta.map(|meta| ("meta".to_owned(), json!(meta))));
    }

    /// Puts `ok` first among the members.
    pub fn say_ok(&mut self) {
        self.json.shift_insert(0, "ok".to_owned(), self.error.is_none().into());
    }
}

impl From<Error> for Response {
    fn from(error: Error) -> Self {
        let json = Map::from_iter([("ok".into(), false.into()), ("error".into(), json!(error))]);
        Self { json, error: Some(error.code), texts: Vec::new() }
    }
}
