//! The rules, on a clock that the test moves. Times are milliseconds after the acknowledgement.

use super::{Phase::*, *};

const ACKNOWLEDGED: Millis = 1_800_000_000_000;
const LIMITS: Limits = Limits {
    start_within: 60_000,
    finish_within: 600_000,
    poll: 10_000,
    wait_within: 5_000_000,
};
const GONE: Sight = Sight::Gone { expired: false };

fn begin(phase: Phase) -> Course {
    Course::begin(LIMITS, phase.into(), None, None, ACKNOWLEDGED)
}

fn look(at: Millis, sight: Sight) -> Look {
    Look {
        sent: ACKNOWLEDGED + at,
        answered: ACKNOWLEDGED + at,
        by_agent: false,
        sight,
        pause: None,
    }
}

fn seen(phase: Phase) -> Sight {
    Sight::Seen(phase.into())
}

fn failed() -> Sight {
    Sight::Failed("it answered 503".to_owned())
}

fn words(course: &Course) -> String {
    format!(
        "{} {}",
        course.state.word(),
        course.reason.map_or("", Reason::word)
    )
    .trim()
    .to_owned()
}

fn due(course: &Course) -> Option<Millis> {
    course.due().map(|due| due - ACKNOWLEDGED)
}

/// Takes each look in turn, and checks the state after it.
#[track_caller]
fn follows(mut course: Course, looks: &[(Millis, Sight, &str)]) -> Course {
    for (at, sight, expected) in looks {
        course.take(&look(*at, sight.clone()));
        assert_eq!(words(&course), *expected, "at {at}");
    }
    course
}

#[test]
fn a_task_stalls_at_each_deadline_and_can_recover() {
    let course = follows(
        begin(Queued),
        &[
            (59_999, seen(Queued), "open"),
            (60_000, seen(Queued), "stalled not_started"),
            (70_000, failed(), "stalled no_answer"),
            (80_000, seen(Working), "open"),
            (90_000, seen(Queued), "open"),
            (599_999, seen(Working), "open"),
            (600_000, seen(Working), "stalled not_finished"),
            (700_000, seen(Done), "done"),
            (800_000, seen(Failed(Reason::Failed)), "done"),
        ],
    );
    assert_eq!((due(&course), course.since), (None, ACKNOWLEDGED + 700_000));
}

#[test]
fn no_look_from_before_the_deadline_stalls_a_task() {
    for sight in [seen(Queued), failed()] {
        let mut course = begin(Queued);
        course.take(&Look {
            answered: ACKNOWLEDGED + 65_000,
            ..look(59_000, sight)
        });
        assert_eq!(
            (words(&course).as_str(), due(&course)),
            ("open", Some(60_000))
        );
    }
}

#[test]
fn an_outage_is_never_lost_and_never_done() {
    let looks = [
        (1_000, failed(), "open"),
        (600_000, failed(), "stalled no_answer"),
    ];
    follows(
        follows(begin(Working), &looks),
        &[(9_000_000, failed(), "stalled no_answer")],
    );
}

#[test]
fn lost_takes_two_denials_a_second_apart_with_no_sight_between() {
    let course = follows(
        begin(Working),
        &[(5_000, GONE, "open"), (5_999, GONE, "open")],
    );
    assert_eq!((due(&course), course.urgent()), (Some(6_000), course.due()));
    let looks = [
        (6_000, seen(Working), "open"),
        (7_000, GONE, "open"),
        (8_000, failed(), "open"),
        (9_000, GONE, "lost not_found"),
        (9_500, failed(), "lost not_found"),
    ];
    let lost = follows(course, &looks);
    assert_eq!(due(&lost), None);
    follows(
        lost,
        &[
            (10_000, seen(Done), "done"),
            (11_000, GONE, "done"),
            (13_000, GONE, "done"),
        ],
    );
}

#[test]
fn a_denial_that_cannot_be_confirmed_stalls() {
    follows(
        begin(Queued),
        &[
            (60_000, GONE, "open"),
            (61_000, failed(), "stalled no_answer"),
        ],
    );
}

#[test]
fn a_task_that_is_gone_after_its_own_ttl_has_expired() {
    let with_ttl = || {
        Course::begin(
            LIMITS,
            Seen {
                ttl: Some(5_000),
                ..Working.into()
            },
            None,
            None,
            ACKNOWLEDGED,
        )
    };
    follows(
        with_ttl(),
        &[(4_500, GONE, "open"), (5_500, GONE, "lost not_found")],
    );
    follows(
        with_ttl(),
        &[(5_000, GONE, "open"), (6_000, GONE, "lost expired")],
    );
    follows(
        begin(Working),
        &[
            (0, GONE, "open"),
            (1_000, Sight::Gone { expired: true }, "lost expired"),
        ],
    );
}

#[test]
fn a_look_that_a_newer_one_overtook_counts_only_if_it_shows_the_end() {
    let course = follows(begin(Queued), &[(70_000, seen(Working), "open")]);
    assert_eq!(
        follows(
            course.clone(),
            &[(61_000, GONE, "open"), (65_000, failed(), "open")]
        ),
        course
    );
    follows(
        course,
        &[(65_000, seen(Failed(Reason::Rejected)), "failed rejected")],
    );
}

#[test]
fn waiting_for_input_does_not_count_and_is_bounded() {
    let looks = [
        (100_000, seen(Waiting), "open"),
        (1_000_000, failed(), "open"),
        (2_100_000, seen(Working), "open"),
        (2_599_999, seen(Working), "open"),
    ];
    let course = follows(begin(Queued), &looks);
    follows(
        course.clone(),
        &[(2_600_000, seen(Working), "stalled not_finished")],
    );
    let looks = [
        (2_600_000, seen(Waiting), "open"),
        (5_599_999, seen(Waiting), "open"),
        (5_600_000, seen(Waiting), "stalled not_finished"),
    ];
    follows(course, &looks);
}

#[test]
fn looks_thin_out_to_the_poll_meet_the_deadline_and_slow_down_in_a_stall() {
    let (mut course, mut seconds) = (begin(Queued), Vec::new());
    for _ in 0..15 {
        let at = due(&course).unwrap();
        course.take(&look(at, seen(Queued)));
        seconds.push(at / 1000);
    }
    assert_eq!(
        seconds,
        [1, 2, 4, 8, 16, 26, 36, 46, 56, 60, 80, 100, 120, 150, 195]
    );
    course.take(&look(90_000_000, seen(Queued)));
    assert_eq!(due(&course), Some(90_600_000));
}

#[test]
fn the_peer_can_ask_for_a_longer_gap_but_not_put_off_a_deadline() {
    let year = 365 * 86_400_000;
    for (pause, expected) in [
        (0, 1_000),
        (30_000, 30_000),
        (year, 600_000),
        (Millis::MAX, 600_000),
    ] {
        let course = Course::begin(LIMITS, Working.into(), Some(pause), None, ACKNOWLEDGED);
        assert_eq!(due(&course), Some(expected));
    }
    let mut course = begin(Working);
    course.take(&Look {
        pause: Some(year),
        ..look(600_000, seen(Working))
    });
    assert_eq!(due(&course), Some(4_200_000));
}

#[test]
fn the_agents_own_look_or_open_stream_puts_ours_off() {
    let mut course = begin(Working);
    course.take(&Look {
        by_agent: true,
        ..look(500, seen(Working))
    });
    assert_eq!(due(&course), Some(10_500));
    course.postpone(ACKNOWLEDGED + 595_000);
    assert_eq!(due(&course), Some(600_000));
}

#[test]
fn a_task_without_a_handle_is_due_only_at_its_deadline() {
    let course = Course::begin(
        LIMITS,
        Queued.into(),
        None,
        Some("it has no Location".to_owned()),
        ACKNOWLEDGED,
    );
    assert_eq!(due(&course), Some(60_000));
    let mut course = follows(course, &[(60_000, failed(), "stalled no_answer")]);
    assert_eq!(due(&course), None);
    course.close(State::Done, None, String::new(), ACKNOWLEDGED);
    course.close(
        State::Failed,
        Some(Reason::Closed),
        String::new(),
        ACKNOWLEDGED,
    );
    assert_eq!(words(&course), "done");
}

#[test]
fn the_detail_says_what_was_missed_and_what_changed() {
    let task = Task {
        dispatch_id: "d".to_owned(),
        peer: "org-b".to_owned(),
        capability: "summarize".to_owned(),
        agent: None,
        route: String::new(),
        handle: None,
        credential: None,
        epoch: Some(41),
        meanwhile: Meanwhile {
            epoch: Some(42),
            rose: Some(ACKNOWLEDGED + 3_020),
            verdict: None,
        },
        course: follows(
            begin(Queued),
            &[(60_000, seen(Queued), "stalled not_started")],
        ),
    };
    let expected = "org-b acknowledged this under epoch 41 and has not started it in 1m. Its epoch rose to 42 3s later.";
    assert_eq!(task.record().detail, expected);
    assert_eq!(
        task.record().acknowledged_at.to_string(),
        "2027-01-15T08:00:00Z"
    );
}
