//! Rewriting the records that an earlier format of the store has in another shape.
//!
//! This works on plain JSON, so that it stays right when the daemon's types change later.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Result;
use crate::exec::session::SESSIONS;
use crate::jobs::listing;
use crate::jobs::record::{JOBS, UNFINISHED};
use crate::json::members;
use crate::process::conditions::USUAL_UMASK;
use crate::store::{Read, Txn};
use crate::turns::{TURNS, Turn};

/// Up to format 2, a turn was one flat record, whose kind followed from several flags.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum TurnOfAnyFormat {
    Current(#[expect(dead_code, reason = "reading it is the check")] Box<Turn>),
    Flat {
        #[expect(dead_code, reason = "reading it is the check")]
        lasting: bool,
    },
}

/// Leaves a record alone that is current already, or that is damaged.
pub fn run(txn: &Txn) -> Result<()> {
    let turns = TURNS.holding::<Value>();
    for (work, record) in txn.entries(turns)? {
        if let Ok(flat) = record
            && flat["lasting"].is_boolean()
        {
            txn.put(turns, &work, &split_turn(&flat, kind_of_turn(txn, &work, &flat)))?;
            move_retries(txn, &work, &flat)?;
        }
    }
    listing::regroup(txn)?;
    forget_arguments_of_consults(txn)
}

/// Up to format 2, the reasons for a job's further turns were stored with its turn.
fn move_retries(txn: &Txn, work: &str, flat: &Value) -> Result<()> {
    let table = UNFINISHED.holding::<Value>();
    let has_retries = members(&flat["retries"]).next().is_some();
    let Ok(Some(mut job)) = txn.get(table, work) else { return Ok(()) };
    if has_retries {
        job["step"] = json!({"starting": pick(flat, "retries earlier_answer")});
    }
    txn.put(table, work, &job)
}

/// Up to format 2, the digest of a consult's arguments took in codexd's own instructions. It can't
/// be compared with that of a repeated call.
fn forget_arguments_of_consults(txn: &Txn) -> Result<()> {
    let table = JOBS.holding::<Value>();
    for (id, record) in txn.entries(table)? {
        if let Ok(mut job) = record
            && job["kind"] == "codex_consult"
        {
            job["arguments"] = Value::Null;
            txn.put(table, &id, &job)?;
        }
    }
    Ok(())
}

fn split_turn(flat: &Value, kind: Value) -> Value {
    let mut turn = pick(
        flat,
        "process claimant workspace thread model warnings began_at heard_at held halt end \
         termination cleanup",
    );
    let activity = flat["activity"].as_str().unwrap_or_default();
    let or_empty = |name| flat.get(name).cloned().unwrap_or(json!({}));
    turn["kind"] = kind;
    turn["clock"] = pick(flat, "busy_since waiting_since");
    turn["activity"] = json!({"text": activity, "is_outage": activity.starts_with("retrying: ")});
    turn["messages"] = pick(flat, "answer asides responses standing answered_in answer_parts");
    turn["commands"] = json!({
        "any_started": flat["ran_commands"],
        "any_succeeded": flat["has_run_a_command"] == true,
    });
    turn["sub_agents"] = json!({
        "threads": flat["helpers"],
        "running": or_empty("helper_turns"),
        "totals": or_empty("helpers_counted"),
    });
    turn["tokens"] = json!({
        "usage": flat["usage"],
        "thread_total": flat["counted"],
        "tally": {"turns": flat["tally"][0], "tokens": flat["tally"][1]},
    });
    turn
}

fn kind_of_turn(txn: &Txn, work: &str, flat: &Value) -> Value {
    let exchange = pick(flat, "id running_id summary replies");
    let round = members(&flat["retries"]).count();
    let job = txn.get(UNFINISHED.holding::<Value>(), work).ok().flatten();
    let is_isolated = job.is_some_and(|it| it["job"]["options"]["isolation"] != "inherit");
    if flat["lasting"] == true && flat["thread"].is_null() {
        json!("connection")
    } else if flat["lasting"] == true {
        let mut thread = pick(flat, "goal_active pending answers");
        thread["exchange"] = exchange;
        json!({"thread": thread})
    } else if flat["sandbox"].is_string() {
        json!({"thread_job": {"exchange": exchange, "pending": flat["pending"]}})
    } else if flat["is_exec"] == true || is_isolated {
        json!({"exec_job": {"round": round, "reported": flat["verdict"]}})
    } else if flat["sealed"] == true {
        let must_ask = flat["must_ask"] == true;
        json!({"sealed_job": {"exchange": exchange, "round": round, "must_ask": must_ask}})
    } else if matches!(txn.get(SESSIONS.holding::<Value>(), work), Ok(None)) {
        json!("check")
    } else {
        let umask = flat["umask"].as_u64().unwrap_or(USUAL_UMASK.into());
        let file = flat["last_message_file"].as_str().map(|it| json!({"path": it, "umask": umask}));
        json!({"session": {
            "reported": flat["verdict"],
            "writes": flat["writes"],
            "last_message": file,
        }})
    }
}

/// An object with those of the named members that the record has.
fn pick(record: &Value, names: &str) -> Value {
    names.split(' ').filter_map(|name| Some((name, record.get(name)?.clone()))).collect()
}
