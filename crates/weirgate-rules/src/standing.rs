//! What an operator can do to a key, under every budget at once.

use std::time::Duration;

use weirgate::{Enforcer, Key, StoreError, Usage, Verdict};

use crate::{Budget, RuleSet};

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
    /// The tier that an override gives the key; one that the app chooses for each request is not known here.
    /// An address is counted apart for each tier, and has a further standing for each that it has used.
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
        let block = self.act_on_block(typed.trim(), action).await?;
        let mut standings = Vec::new();
        for budget in &self.budgets {
            let key = budget.key(typed);
            let tier = budget.payers.override_of(&key);
            let mut own = budget.act(&key, tier, action).await?;
            // The app may key this budget by a header, which the rules cannot know.
            if budget.payers.key_source().is_none() && matches!(Key::typed(typed.trim()), Ok(None))
            {
                let header = Key::header(typed.trim());
                let tier = budget.payers.override_of(&header).or(tier);
                let of_header = budget.act(&header, tier, action).await?;
                if !own.iter().any(Standing::is_used) {
                    own = of_header;
                }
            }
            for mut standing in own {
                block.iter().try_for_each(|block| standing.add(block, false))?;
                standings.push(standing);
            }
        }
        Ok(standings)
    }

    /// The default budget keeps the block that every route heeds. A bare word may be a header's value on one
    /// route and the app's own key on another, so it is blocked as both. Returns the block, if there is one.
    async fn act_on_block(
        &self,
        typed: &str,
        action: Action,
    ) -> Result<Option<Verdict>, StoreError> {
        let keys = Key::typed(typed)
            .ok()
            .flatten()
            .map_or_else(|| vec![typed.into(), Key::header(typed)], |key| vec![key]);
        let (enforcer, mut block) = (&self.budgets[0].enforcer, None);
        for key in keys {
            apply(enforcer, &key, if action == Action::Reset { Action::Unblock } else { action })
                .await?;
            block = block.or(Some(enforcer.peek(&key).await).filter(Verdict::is_blocked));
        }
        Ok(block)
    }
}

async fn apply(enforcer: &Enforcer, key: &Key<'_>, action: Action) -> Result<(), StoreError> {
    match action {
        Action::Peek => Ok(()),
        Action::Reset => enforcer.reset(key).await,
        Action::Block(span) => enforcer.block(key, span).await,
        Action::Unblock => enforcer.unblock(key).await,
    }
}

impl Budget {
    async fn act(
        &self,
        key: &Key<'_>,
        tier: Option<&str>,
        action: Action,
    ) -> Result<Vec<Standing>, StoreError> {
        // Listed first, so that a reset knows of the address's limits under every tier.
        let (views, mut standings) = (self.views(key.is_address(), tier), Vec::new());
        apply(&self.on_tier(tier), key, action).await?;
        for (tier, enforcers) in views {
            let mut standing = Standing::new(self, tier);
            for enforcer in enforcers {
                standing.add(&enforcer.peek(key).await, true)?;
            }
            if standings.is_empty() || standing.is_used() {
                standings.push(standing);
            }
        }
        Ok(standings)
    }

    /// Each tier that a key can have counts under, with the handles that reach them.
    fn views<'a>(
        &'a self,
        is_address: bool,
        tier: Option<&'a str>,
    ) -> Vec<(Option<&'a str>, Vec<Enforcer>)> {
        if !is_address || tier.is_some() {
            return vec![(tier, vec![self.on_tier(tier)])];
        }
        let tiers = [None].into_iter().chain(self.tiers.iter().map(|tier| Some(tier.as_str())));
        tiers.map(|tier| (tier, self.payers.address_enforcers(tier))).collect()
    }
}

impl Standing {
    fn new(budget: &Budget, tier: Option<&str>) -> Self {
        let (budget, tier) = (budget.enforcer.name(), tier.map(Into::into));
        Self { budget, tier, allowed: true, blocked: false, retry_after: None, usage: Vec::new() }
    }

    fn is_used(&self) -> bool {
        self.usage.iter().any(|usage| usage.used() > Some(0))
    }

    fn add(&mut self, verdict: &Verdict, with_usage: bool) -> Result<(), StoreError> {
        self.allowed &= verdict.allowed();
        self.blocked |= verdict.is_blocked();
        let wait = verdict.retry_after().map(|wait| wait.as_secs_f64().ceil() as u64);
        self.retry_after = self.retry_after.max(wait);
        if with_usage {
            self.usage.extend(verdict.usage());
        }
        verdict.error().cloned().map_or(Ok(()), Err)
    }
}
