//! The account's rate limits, as Codex last reported them.

use std::time::Duration;

use codexd_proto::replies::{RateLimit, RateLimitStatus, RateWindow, WindowName};
use jiff::Timestamp;
use serde_json::Value;

use crate::time;

const FRESH_FOR: Duration = Duration::from_mins(15);
/// From this percentage of use on, the status is `limited`.
const NEARLY_SPENT: f64 = 80.0;

/// `None` for a snapshot without windows, as providers without limits send, or for one of a
/// further limit beside the account's own.
pub fn read(snapshot: &Value) -> Option<RateLimit> {
    // A history file has the same in snake_case.
    let either = |object: &Value, names: [&str; 2]| {
        names.iter().find_map(|name| object.get(name)).cloned().unwrap_or_default()
    };
    if either(snapshot, ["limitId", "limit_id"]).as_str().is_some_and(|limit| limit != "codex") {
        return None;
    }
    let window = |window: &Value| {
        let used_percent = either(window, ["usedPercent", "used_percent"]).as_f64()?;
        Some(RateWindow {
            used_percent,
            remaining_percent: (100.0 - used_percent).max(0.0),
            window_minutes: either(window, ["windowDurationMins", "window_minutes"]).as_i64(),
            resets_at: either(window, ["resetsAt", "resets_at"])
                .as_i64()
                .and_then(|s| Timestamp::from_second(s).ok()),
        })
    };
    let quota = RateLimit {
        plan_type: either(snapshot, ["planType", "plan_type"]).as_str().map(str::to_owned),
        as_of: Some(time::now()),
        primary: window(&snapshot["primary"]),
        secondary: window(&snapshot["secondary"]),
        ..RateLimit::default()
    };
    quota.primary.or(quota.secondary).map(|_| judged(quota))
}

/// An update may leave out the plan.
pub fn update(known: &mut RateLimit, newer: RateLimit) {
    *known = RateLimit { plan_type: newer.plan_type.or(known.plan_type.take()), ..newer };
}

/// The limits with the status that they have at present.
pub fn judged(mut quota: RateLimit) -> RateLimit {
    let fullest = open_windows(&quota).max_by(|a, b| a.1.used_percent.total_cmp(&b.1.used_percent));
    quota.limiting_window = fullest.map(|(which, _)| which);
    quota.status = match fullest.map(|(_, window)| window.used_percent) {
        None => RateLimitStatus::Unknown,
        Some(100.0..) => RateLimitStatus::Exhausted,
        Some(NEARLY_SPENT..) => RateLimitStatus::Limited,
        Some(_) => RateLimitStatus::Available,
    };
    quota.is_stale = quota.as_of.is_some_and(|at| time::between(at, time::now()) > FRESH_FOR);
    quota
}

/// When the last of the spent windows resets, if that is still to come.
pub fn blocked_until(quota: &RateLimit) -> Option<Timestamp> {
    spent_until(quota).filter(|reset| *reset > time::now())
}

/// When the last of the windows resets that Codex has reported as spent.
pub fn spent_until(quota: &RateLimit) -> Option<Timestamp> {
    let windows = [quota.primary, quota.secondary].into_iter().flatten();
    windows.filter(|window| window.used_percent >= 100.0).filter_map(|it| it.resets_at).max()
}

/// The windows that have not reset since Codex reported them.
fn open_windows(quota: &RateLimit) -> impl Iterator<Item = (WindowName, RateWindow)> + use<> {
    [(WindowName::Primary, quota.primary), (WindowName::Secondary, quota.secondary)]
        .into_iter()
        .filter_map(|(which, window)| Some((which, window?)))
        .filter(|(_, window)| window.resets_at.is_none_or(|reset| reset > time::now()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_update_keeps_the_plan_and_a_further_limit_is_not_the_accounts() {
        let read = |limit, used, plan: Option<&str>| {
            super::read(
                &json!({"limitId": limit, "planType": plan, "primary": {"usedPercent": used}}),
            )
        };
        let mut quota = read("codex", 1, Some("plus")).unwrap();
        update(&mut quota, read("codex", 95, None).unwrap());
        assert!(read("other", 1, None).is_none());
        let quota = json!(quota);
        assert_eq!((&quota["status"], &quota["plan_type"]), (&json!("limited"), &json!("plus")));
    }
}
