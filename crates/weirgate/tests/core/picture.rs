//! Draws the manual's picture of the strategies from the real enforcer.

use std::time::Duration;

use weirgate::{ManualClock, Quota, Strategy};

use crate::support::{api, seconds, sync};

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/strategies.svg");

// Times are in milliseconds.
const PERIOD: u64 = 10_000;
const END: u64 = 30_000;

/// The card has a background of its own, since a page's theme need not be the browser's.
const HEAD: &str = r#"<svg xmlns="http://www.w3.org/2000/svg" width="900" height="470" viewBox="0 0 900 470" role="img">
<title>What each strategy admits from the same traffic</title>
<style>
svg { --card: #fff; --line: #d5dae1; --ink: #1d242d; --soft: #5b6673; --yes: #0b7a75; --no: #b3bcc7; --band: #e0f3f1 }
@media (prefers-color-scheme: dark) {
  svg { --card: #12171e; --line: #323b47; --ink: #e7ecf2; --soft: #9aa6b4; --yes: #4fd6c8; --no: #566170; --band: #153433 }
}
text { font: 12px system-ui, sans-serif; fill: var(--soft) }
.strong { font-size: 15px; font-weight: 600; fill: var(--ink) }
.end { text-anchor: end } .middle { text-anchor: middle }
.card { fill: var(--card); stroke: var(--line) } .grid { stroke: var(--line) } .band { fill: var(--band) }
.yes, .no { stroke-width: 3; stroke-linecap: round } .yes { stroke: var(--yes) } .no { stroke: var(--no) }
</style>
<rect class="card" x=".5" y=".5" width="899" height="469" rx="10"/>
<text class="strong" x="24" y="36">A quota of 10 in 10 seconds</text>
<text x="24" y="56">One call at 3 s, then four a second from 7 s</text>
<path class="yes" d="M440 26v12"/><text x="450" y="36">admitted</text>
<path class="no" d="M526 31v2"/><text x="536" y="36">refused</text>
<rect class="band" x="602" y="24" width="22" height="16" rx="4"/><text x="631" y="36">busiest 10 s</text>
<text class="end" x="876" y="56">Most in</text><text class="end" x="876" y="71">any 10 s</text>
"#;

/// The times of the calls that are admitted, and of those that are refused.
fn run(quota: Quota) -> (Vec<u64>, Vec<u64>) {
    let clock = ManualClock::at(Duration::ZERO);
    let enforcer = sync(api(quota).clock(clock.clone()));
    [3_000].into_iter().chain((7_000..END).step_by(250)).partition(|time| {
        clock.set(Duration::from_millis(*time));
        enforcer.enforce("caller", 1).allowed()
    })
}

fn x(time: u64) -> u64 {
    200 + time / 50
}

fn ticks(class: &str, times: &[u64], middle: u64, height: u64) -> String {
    let top = middle - height / 2;
    let path: String = times.iter().map(|time| format!("M{} {top}v{height}", x(*time))).collect();
    format!(r#"<path class="{class}" d="{path}"/>"#)
}

fn row(y: u64, quota: Quota, note: &str) -> [String; 6] {
    let (admitted, refused) = run(quota);
    let within =
        |start: u64| admitted.iter().filter(|time| (start..start + PERIOD).contains(time)).count();
    // Reversed, so that the earliest of equals wins.
    let busiest = admitted.iter().copied().rev().max_by_key(|start| within(*start)).unwrap();
    let (left, width) = (x(busiest) - 3, x(PERIOD) - x(0) + 1);
    [
        format!(r#"<text class="strong" x="24" y="{}">{:?}</text>"#, y - 2, quota.counted_by()),
        format!(r#"<text x="24" y="{}">{note}</text>"#, y + 15),
        format!(
            r#"<rect class="band" x="{left}" y="{}" width="{width}" height="40" rx="4"/>"#,
            y - 20
        ),
        ticks("no", &refused, y, 2),
        ticks("yes", &admitted, y, 24),
        format!(r#"<text class="strong end" x="876" y="{}">{}</text>"#, y + 5, within(busiest)),
    ]
}

fn draw() -> String {
    let ten = Quota::new(10, Duration::from_millis(PERIOD));
    let rows = [
        (ten, "a burst, then the rate"),
        (ten.refill_every(seconds(5)), "here, refilled every 5 s"),
        (ten.strategy(Strategy::FixedWindow), "from the first call"),
        (ten.strategy(Strategy::AlignedWindow), "on the clock"),
        (ten.strategy(Strategy::SlidingWindow), "an estimate"),
        (ten.strategy(Strategy::SlidingLog), "exact"),
    ];
    let mut lines = Vec::new();
    for time in (0..=END).step_by(PERIOD as usize) {
        let (x, label) = (x(time), time / 1_000);
        lines.push(format!(r#"<path class="grid" d="M{x} 80V430"/>"#));
        lines.push(format!(r#"<text class="middle" x="{x}" y="448">{label} s</text>"#));
    }
    for ((quota, note), y) in rows.into_iter().zip((110..).step_by(58)) {
        lines.extend(row(y, quota, note));
    }
    format!("{HEAD}{}\n</svg>\n", lines.join("\n"))
}

#[test]
fn the_manuals_picture_shows_what_each_strategy_admits() {
    let picture = draw();
    if std::env::var_os("REDRAW").is_some() {
        std::fs::write(FILE, &picture).unwrap();
    }
    let committed = std::fs::read_to_string(FILE).unwrap();
    assert!(committed.lines().eq(picture.lines()), "run this test with REDRAW=1 to update {FILE}");
}
