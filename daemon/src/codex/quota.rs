//! The account's rate limits, as Codex last reported them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::time;

const FRESH_FOR: Duration = Duration::from_mins(15);
/// From here on the status is `limited`.
const NEARLY_SPENT: f64 = 80.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Quota {
    status: Status,
    plan_type: Option<String>,
    as_of: Option<Timestamp>,
    is_stale: bool,
    limiting_window: Option<Which>,
    primary: Option<Window>,
    secondary: Option<Window>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Available,
    Limited,
    Exhausted,
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Which {
    Primary,
    Secondary,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Window {
    used_percent: f64,
    remaining_percent: f64,
    window_minutes: Option<i64>,
    resets_at: Option<Timestamp>,
}

impl Quota {
    /// Nothing, for a snapshot without windows, as providers without limits send, or for one of a
    /// further limit beside the account's own.
    pub fn read(snapshot: &Value) -> Option<Self> {
        if snapshot["limitId"].as_str().is_some_and(|limit| limit != "codex") {
            return None;
        }
        let window = |window: &Value| {
            let used_percent = window["usedPercent"].as_f64()?;
            Some(Window {
                used_percent,
                remaining_percent: (100.0 - used_percent).max(0.0),
                window_minutes: window["windowDurationMins"].as_i64(),
                resets_at: window["resetsAt"].as_i64().and_then(|s| Timestamp::from_second(s).ok()),
            })
        };
        let quota = Self {
            plan_type: snapshot["planType"].as_str().map(str::to_owned),
            as_of: Some(time::now()),
            primary: window(&snapshot["primary"]),
            secondary: window(&snapshot["secondary"]),
            ..Self::default()
        };
        quota.primary.or(quota.secondary).map(|_| quota.judged())
    }

    /// An update may leave out the plan.
    pub fn update(&mut self, newer: Self) {
        *self = Self { plan_type: newer.plan_type.or(self.plan_type.take()), ..newer };
    }

    /// With the status that it has at present.
    pub fn judged(mut self) -> Self {
        let fullest = self.windows().max_by(|a, b| a.1.used_percent.total_cmp(&b.1.used_percent));
        self.limiting_window = fullest.map(|(which, _)| which);
        self.status = match fullest.map(|(_, window)| window.used_percent) {
            None => Status::Unknown,
            Some(100.0..) => Status::Exhausted,
            Some(NEARLY_SPENT..) => Status::Limited,
            Some(_) => Status::Available,
        };
        self.is_stale = self.as_of.is_some_and(|at| time::between(at, time::now()) > FRESH_FOR);
        self
    }

    /// When the last of the spent windows resets.
    pub fn blocked_until(&self) -> Option<Timestamp> {
        let spent = self.windows().filter(|(_, window)| window.used_percent >= 100.0);
        spent.filter_map(|(_, window)| window.resets_at).max()
    }

    /// Those that have not reset since.
    fn windows(&self) -> impl Iterator<Item = (Which, Window)> + use<> {
        [(Which::Primary, self.primary), (Which::Secondary, self.secondary)]
            .into_iter()
            .filter_map(|(which, window)| Some((which, window?)))
            .filter(|(_, window)| window.resets_at.is_none_or(|reset| reset > time::now()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_update_keeps_the_plan_and_a_further_limit_is_not_the_accounts() {
        let read = |limit, used, plan: Option<&str>| {
            Quota::read(
                &json!({"limitId": limit, "planType": plan, "primary": {"usedPercent": used}}),
            )
        };
        let mut quota = read("codex", 1, Some("plus")).unwrap();
        quota.update(read("codex", 95, None).unwrap());
        assert!(read("other", 1, None).is_none());
        let quota = json!(quota);
        assert_eq!((&quota["status"], &quota["plan_type"]), (&json!("limited"), &json!("plus")));
    }
}
