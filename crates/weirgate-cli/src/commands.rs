//! The commands that answer at once.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use weirgate_analytics::{Analytics, Ranking};
use weirgate_rules::{Action, Loader, Rule, RuleSet, Rules, Summary};

use crate::{Output, Result, Target};

pub(crate) async fn load(loader: Loader, path: &Path) -> Result<Rules> {
    Ok(match path.to_str().and_then(|path| path.strip_prefix("sqlite:")) {
        Some(path) => loader.sqlite(existing(Path::new(path))?, "").await?,
        None => loader.file(path).await?,
    })
}

/// SQLite would create a file whose name was mistyped.
fn existing(path: &Path) -> Result<&Path> {
    if path.is_file() {
        Ok(path)
    } else {
        Err(format!("there is no file {}", path.display()).into())
    }
}

fn describe(set: &RuleSet, rule: &Rule) -> (String, Value) {
    let summary = set.summary(rule);
    let Summary { rule, cost, budget, limits, tiers, .. } = &summary;
    let tiers =
        String::from_iter(tiers.iter().map(|(tier, limits)| format!("\n  tier {tier}: {limits}")));
    let text = match cost {
        0 => format!("{rule}: free"),
        _ => format!("{rule}: costs {cost} of `{budget}`, which is {limits}{tiers}"),
    };
    (text, json!(summary))
}

pub(crate) async fn check(rules: &Path) -> Result<Output> {
    let set = load(Rules::loader().offline(), rules).await?.current();
    let (texts, rules): (Vec<_>, Vec<_>) =
        set.rules().iter().map(|rule| describe(&set, rule)).unzip();
    Ok(Output {
        text: format!("The rules are valid.\n{}", texts.join("\n")),
        json: json!({ "rules": rules }),
        is_all_well: true,
    })
}

pub(crate) async fn explain(rules: &Path, method: &str, target: &str) -> Result<Output> {
    let set = load(Rules::loader().offline(), rules).await?.current();
    let rules = set
        .rules_for(&method.to_uppercase(), crate::log::path_of(target))
        .map(|rule| describe(&set, rule))
        .collect::<Vec<_>>();
    let (texts, rules): (Vec<_>, Vec<_>) = rules.into_iter().unzip();
    Ok(Output { text: texts.join("\n"), json: json!({ "rules": rules }), is_all_well: true })
}

pub(crate) async fn act(target: Target, action: Action) -> Result<Output> {
    let set = load(Rules::loader(), &target.rules).await?.current();
    if !set.is_shared() {
        return Err(
            "these rules count in the app's own memory: set their `store`, or use the dashboard"
                .into(),
        );
    }
    if set.is_secret_unset() {
        eprintln!(
            "warning: the secret's variable is not set here; if it is for the app, this is another key"
        );
    }
    let standings = set.act(&target.key, action).await?;
    let lines = standings.iter().map(|standing| {
        let usage = standing.usage.iter().map(|usage| {
            let (used, limit) = (usage.used().unwrap_or(0), usage.limit());
            match usage.name().strip_prefix("address-") {
                Some(period) => format!("; its keys {used} of {limit} per {period}"),
                None => format!("; {used} of {limit} per {}", usage.name()),
            }
        });
        let state = if standing.allowed {
            "allowed"
        } else if standing.blocked {
            "blocked"
        } else {
            "limited"
        };
        let wait = standing.retry_after.map(|wait| format!(" for {wait} s")).unwrap_or_default();
        let tier = standing.tier.as_ref().map(|tier| format!(" ({tier})")).unwrap_or_default();
        format!("{}{tier}: {state}{wait}{}", standing.budget, String::from_iter(usage))
    });
    let is_all_well = action != Action::Peek || standings.iter().all(|standing| standing.allowed);
    Ok(Output {
        text: Vec::from_iter(lines).join("\n"),
        json: json!({ "budgets": standings }),
        is_all_well,
    })
}

pub(crate) async fn top(path: &Path, limited: bool, last: Duration, count: u32) -> Result<Output> {
    let analytics = Analytics::builder().path(existing(path)?).open().await?;
    let ranking = if limited { Ranking::MostLimited } else { Ranking::Heaviest };
    let rows = analytics
        .top(ranking, last.as_secs().div_ceil(60).try_into().unwrap_or(u32::MAX), count)
        .await?;
    let lines = rows.iter().map(|row| {
        format!("\n{:>10} {:>10}  {:<16} {}", row.calls, row.limited, row.rule, row.key)
    });
    let text = format!(
        "{:>10} {:>10}  {:<16} key{}",
        "calls",
        "limited",
        "rule",
        String::from_iter(lines)
    );
    Ok(Output { text, json: json!({ "keys": rows }), is_all_well: true })
}
