//! What an operator can do to a key, under every budget at once.

use std::time::Duration;

use weirgate::{StoreError, Usage};

use crate::RuleSet;

/// What to do to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Nothing.
    Peek,
    /// Forget what it has used, and lift any block.
    Reset,
    /// Refuse it for this long.
    Block(Duration),
    /// Lift a block or a lockout.
    Unblock,
}

/// Where a key stands under one budget.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct Standing {
    /// The budget's name.
    pub budget: &'static str,
    /// The tier that an override gives the key. One that the app chooses for each request is not known here.
    pub tier: Option<String>,
    /// Whether a cost of 1 would pass.
    pub allowed: bool,
    /// Whether it is blocked or locked out.
    pub blocked: bool,
    /// The seconds until a cost of 1 would pass.
    pub retry_after: Option<u64>,
    /// Each limit.
    pub usage: Vec<Usage>,
}

impl RuleSet {
    /// Acts on a key as an operator [typed](crate::Budget::key) it, and tells where it then stands.
    pub async fn act(&self, typed: &str, action: Action) -> Result<Vec<Standing>, StoreError> {
        let mut standings = Vec::new();
        for budget in &self.budgets {
            let key = budget.key(typed);
            let tier = budget.overrides.get(&key.clone().into_owned()).cloned();
            let enforcer = budget.enforcer.plan(tier.as_deref().unwrap_or_default());
            match action {
                Action::Peek => {}
                Action::Reset => enforcer.reset(&key).await?,
                Action::Block(span) => enforcer.block(&key, span).await?,
                Action::Unblock => enforcer.unblock(&key).await?,
            }
            let verdict = enforcer.peek(&key).await;
            if let Some(error) = verdict.error() {
                return Err(error.clone());
            }
            standings.push(Standing {
                budget: enforcer.name(),
                tier,
                allowed: verdict.allowed(),
                blocked: verdict.is_blocked(),
                retry_after: verdict.retry_after().map(|wait| wait.as_secs_f64().ceil() as u64),
                usage: verdict.usage().to_vec(),
            });
        }
        Ok(standings)
    }
}
