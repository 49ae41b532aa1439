//! The one suite that every adapter must pass. To join, implement [`Adapter`] and call [`suite!`].

pub(crate) mod app;
pub(crate) mod budgets;
pub(crate) mod callers;
pub(crate) mod responses;
pub(crate) mod rules;

use std::marker::PhantomData;
use std::net::SocketAddr;
use std::sync::Arc;

use app::App;
use weirgate::gate::{Framework, Options};
use weirgate::{Enforcer, EnforcerBuilder, ManualClock, Quota};
use weirgate_tests::{Call, Reply, free_address, until_listening};

pub(crate) trait Adapter: Sized + 'static {
    type Framework: Framework<Status: Code>;
    type Limit: Options<Framework = Self::Framework> + Clone + Send + 'static;

    /// Whether a refusal has a body of its own type.
    const IS_HTTP: bool = true;

    fn limit(enforcer: Enforcer) -> Self::Limit;

    /// Sends every request through both limits, outer first, and on to [`App::handle`].
    fn serve(
        address: SocketAddr,
        limits: [Self::Limit; 2],
        app: Arc<App>,
    ) -> impl Future<Output = ()> + Send;

    async fn send(call: Call, address: SocketAddr) -> Reply {
        call.send(address).await
    }
}

/// A framework's status, as HTTP would put it.
pub(crate) trait Code {
    fn code(self) -> u16;
}

impl Code for http::StatusCode {
    fn code(self) -> u16 {
        self.as_u16()
    }
}

pub(crate) struct Server<A> {
    pub(crate) address: SocketAddr,
    pub(crate) app: Arc<App>,
    adapter: PhantomData<A>,
}

impl<A: Adapter> Server<A> {
    pub(crate) async fn new(limit: A::Limit) -> Self {
        Self::at(free_address(), limit).await
    }

    pub(crate) async fn at(address: SocketAddr, limit: A::Limit) -> Self {
        let idle = per_minute::<A>(0).cost(0).hide_from_handlers().unwrap();
        Self::stacked(address, [idle, limit]).await
    }

    pub(crate) async fn stacked(address: SocketAddr, limits: [A::Limit; 2]) -> Self {
        let app = Arc::new(App::new());
        tokio::spawn(A::serve(address, limits, app.clone()));
        until_listening(address).await;
        Self { address, app, adapter: PhantomData }
    }

    pub(crate) async fn send(&self, call: Call) -> Reply {
        A::send(call, self.address).await
    }

    /// Sends each call in turn, and compares the start of its [summary](Reply::summary).
    pub(crate) async fn expect(&self, calls: impl IntoIterator<Item = (Call, &str)>) {
        for (index, (call, expected)) in calls.into_iter().enumerate() {
            let summary = self.send(call).await.summary() + ".";
            assert!(
                summary.starts_with(expected),
                "call {index}: expected `{expected}`, got `{summary}`"
            );
        }
    }
}

/// On a clock that stands still.
pub(crate) fn api(per_minute: u64) -> EnforcerBuilder {
    Enforcer::builder("api").quota(Quota::per_minute(per_minute)).clock(ManualClock::new())
}

pub(crate) fn per_minute<A: Adapter>(limit: u64) -> A::Limit {
    A::limit(api(limit).build().unwrap())
}

/// The first line of a header, in any framework's request.
pub(crate) fn header<'a, A: Adapter>(
    request: &'a <A::Framework as Framework>::Request<'_>,
    name: &'a str,
) -> Option<&'a str> {
    str::from_utf8(A::Framework::header_lines(request, name).next()?).ok()
}

macro_rules! suite {
    ($adapter:ty) => {
        crate::contract::suite! { $adapter:
            responses::the_sixth_request_is_refused_with_the_same_fields_and_body,
            responses::all_connections_routes_and_workers_share_one_budget,
            responses::errors_carry_the_fields_too,
            responses::the_families_and_the_policy_name_can_be_chosen,
            responses::the_status_and_the_message_can_be_replaced,
            responses::each_fail_policy_answers_as_documented,
            responses::a_closure_words_refusals_and_failures,
            responses::the_tightest_of_stacked_limiters_wins,
            responses::handlers_read_the_quota_and_refuse_in_the_same_format,
            responses::hooks_get_the_request,
            responses::a_header_on_a_refusal_replaces_the_standard_one,
            budgets::a_refusal_further_in_spends_nothing_further_out,
            callers::forwarding_headers_count_only_from_trusted_proxies,
            callers::ipv4_callers_on_an_ipv6_socket_have_separate_budgets,
            callers::every_kind_of_key_is_honoured,
            callers::costs_come_from_a_number_a_function_or_a_route,
            callers::exempt_requests_are_free_and_bare,
            callers::odd_requests_get_the_normal_answer,
            budgets::plans_are_chosen_by_a_function_or_a_lookup,
            budgets::only_failures_count_and_concurrent_ones_cannot_slip_through,
            budgets::a_handler_settles_after_its_body_ends,
            rules::mounted_rules_decide_and_are_swapped_live,
            rules::rules_name_the_key_and_the_platform,
            rules::a_shadow_rule_is_heard_of_and_refunded_but_changes_nothing,
            rules::the_apps_own_caps_hold_under_rules_that_change_their_store,
            budgets::a_shadow_limit_is_invisible,
            budgets::a_request_is_in_flight_until_its_body_ends,
        }
    };
    ($adapter:ty: $($module:ident::$case:ident,)+) => {$(
        #[tokio::test]
        async fn $case() {
            crate::contract::$module::$case::<$adapter>().await;
        }
    )+};
}
pub(crate) use suite;
