use super::*;

const SECOND: Duration = Duration::from_secs(1);
const ROOM: Wants = Wants {
    scan: true,
    busy_keys_block_scan: false,
    refill: false,
    retry: true,
};

fn peek(last_row: i64, first_pending: Option<i64>, any_held: bool) -> Peek {
    Peek {
        service: String::new(),
        last_row: RowId(last_row),
        first_pending: first_pending.map(RowId),
        any_held,
        discards: 0,
        next_due: None,
    }
}

fn scan(after: i64) -> Result<Step, Instant> {
    Ok(Step::Scan {
        after: RowId(after),
    })
}

/// One whose first sweep took this long, and found nothing in a table of 100 rows.
fn idle(took: Duration) -> (Schedule, Instant) {
    let now = Instant::now();
    let mut schedule = Schedule::new(SECOND, now);
    assert_eq!(schedule.next(now, ROOM), Ok(Step::Peek { sweep: true }));
    schedule.peeked(&peek(100, None, false), true, took, now);
    (schedule, now)
}

#[test]
fn a_sweep_scans_from_the_oldest_pending_row_to_the_end() {
    let (mut schedule, start) = idle(Duration::ZERO);
    assert_eq!(schedule.next(start, ROOM), Err(start + SECOND));

    let now = start + SECOND;
    assert_eq!(schedule.next(now, ROOM), Ok(Step::Peek { sweep: true }));
    schedule.peeked(&peek(900, Some(7), false), true, Duration::ZERO, now);
    assert_eq!(
        schedule.next(
            now,
            Wants {
                scan: false,
                ..ROOM
            }
        ),
        Err(now + SECOND)
    );
    assert_eq!(schedule.next(now, ROOM), scan(6));
    schedule.scanned(Some(RowId(500)), Duration::ZERO, now);
    assert_eq!(schedule.next(now, ROOM), scan(500));
    schedule.scanned(None, Duration::ZERO, now);
    assert_eq!(schedule.next(now, ROOM), Err(now + SECOND));
}

#[test]
fn a_wake_up_scans_from_where_the_table_ended_before_the_last_poll() {
    let (mut schedule, start) = idle(Duration::ZERO);
    let now = start + SECOND;
    schedule.peeked(&peek(200, None, false), true, Duration::ZERO, now);
    schedule.wake();
    assert_eq!(schedule.next(now, ROOM), scan(100));
}

#[test]
fn expensive_sweeps_thin_out_unless_one_is_wanted() {
    let (mut schedule, start) = idle(SECOND);
    // One slow sweep may be a stall.
    schedule.peeked(&peek(100, None, false), true, SECOND, start);
    let at = |seconds| start + SECOND * seconds;
    assert_eq!(schedule.next(at(19), ROOM), Ok(Step::Peek { sweep: false }));
    assert_eq!(schedule.next(at(20), ROOM), Ok(Step::Peek { sweep: true }));

    schedule.want_sweep();
    assert_eq!(schedule.next(at(2), ROOM), Ok(Step::Peek { sweep: false }));
    assert_eq!(schedule.next(at(3), ROOM), Ok(Step::Peek { sweep: true }));
}

#[test]
fn refills_and_scans_take_turns() {
    let (mut schedule, now) = idle(Duration::ZERO);
    let both = Wants {
        refill: true,
        ..ROOM
    };
    schedule.wake();
    assert_eq!(schedule.next(now, both), Ok(Step::Refill));
    assert_eq!(schedule.next(now, both), scan(100));
    assert_eq!(schedule.next(now, both), Ok(Step::Refill));
}

#[test]
fn a_hold_is_retried_when_it_is_due_and_there_is_room() {
    let (mut schedule, start) = idle(Duration::ZERO);
    let due = start + SECOND / 4;
    schedule.held(due);
    assert_eq!(schedule.next(start, ROOM), Err(due));
    assert_eq!(
        schedule.next(
            due,
            Wants {
                retry: false,
                ..ROOM
            }
        ),
        Err(start + SECOND)
    );
    assert_eq!(schedule.next(due, ROOM), Ok(Step::Retry { all: true }));
}

#[test]
fn the_log_replaces_the_polls_until_a_key_is_held_or_it_is_lost() {
    let (mut schedule, start) = idle(Duration::ZERO);
    schedule.on_log(LogEvent::Following(true));
    assert_eq!(schedule.next(start, ROOM), Ok(Step::Peek { sweep: true }));
    schedule.peeked(&peek(100, None, false), true, Duration::ZERO, start);

    let now = start + SECOND * 5;
    schedule.wake();
    assert_eq!(schedule.next(now, ROOM), Err(now + LONGEST_REST));
    for row in [120, 40] {
        schedule.on_log(LogEvent::Committed(RowId(row)));
    }
    assert_eq!(schedule.next(now, ROOM), scan(39));

    schedule.held(now + SECOND);
    assert_eq!(schedule.next(now, ROOM), Ok(Step::Peek { sweep: true }));
    schedule.peeked(&peek(120, None, false), true, Duration::ZERO, now);
    schedule.on_log(LogEvent::Following(false));
    assert_eq!(schedule.next(now, ROOM), Ok(Step::Peek { sweep: true }));
}

#[test]
fn behind_many_held_keys_each_poll_reads_only_the_newest_rows_and_holds() {
    let (mut schedule, start) = idle(SECOND);
    schedule.peeked(&peek(9000, None, true), true, SECOND, start);
    (0..2).for_each(|_| schedule.retried(true, false, SECOND, start));

    let now = start + SECOND * 100;
    assert_eq!(schedule.next(now, ROOM), Ok(Step::Peek { sweep: false }));
    schedule.peeked(&peek(9000, None, true), false, Duration::ZERO, now);
    assert_eq!(schedule.next(now, ROOM), Ok(Step::Tail));
    schedule.tailed(Some(RowId(7000)), Duration::ZERO, now);
    assert_eq!(schedule.next(now, ROOM), Ok(Step::Retry { all: false }));
    assert_eq!(schedule.next(now, ROOM), scan(6999));

    // An operator has discarded a held event.
    let freed = Peek {
        discards: 1,
        ..peek(9000, None, true)
    };
    schedule.peeked(&freed, false, Duration::ZERO, now);
    assert_eq!(schedule.next(now, ROOM), Ok(Step::Peek { sweep: true }));
}

#[test]
fn passes_repeat_while_rows_come_with_no_wake_up_and_then_die_away() {
    let (mut schedule, mut now) = idle(Duration::ZERO);
    let poll_at = now + SECOND;
    schedule.found_rows();
    schedule.scanned(None, Duration::ZERO, now);
    for (millis, finds) in [
        (25, true),
        (25, false),
        (50, false),
        (100, false),
        (200, false),
        (400, false),
    ] {
        let at = now + Duration::from_millis(millis);
        assert_eq!(schedule.next(now, ROOM), Err(at));
        now = at;
        assert_eq!(schedule.next(now, ROOM), scan(100));
        if finds {
            schedule.found_rows();
        }
        schedule.scanned(None, Duration::ZERO, now);
    }
    assert_eq!(schedule.next(now, ROOM), Err(poll_at));

    schedule.wake();
    assert_eq!(schedule.next(now, ROOM), scan(100));
    schedule.found_rows();
    schedule.scanned(None, Duration::ZERO, now);
    assert_eq!(schedule.next(now, ROOM), Err(poll_at));
}
