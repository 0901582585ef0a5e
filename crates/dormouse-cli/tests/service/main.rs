//! `dormouse serve`, with real processes. This binary is also the hosts that the service starts, and a `dormouse`
//! command with a backend of its own.

mod activation;
mod configuration;
mod flat_file;
mod host;
mod metrics;
mod site;
mod supervision;

use std::process::ExitCode;

use dormouse::store::conformance::Suite;

use crate::site::{Backend, Site};

/// Adds tests that take a [`Site`], for each backend.
macro_rules! tests {
    ($suite:ident, $backends:expr, $module:ident: $($test:ident),+ $(,)?) => {
        for backend in $backends {
            $(
                let name = format!("{backend:?}::{}::{}", stringify!($module), stringify!($test)).to_lowercase();
                let test = move || async move {
                    let site = Site::new(backend).await?;
                    let verdict = $module::$test(&site).await;
                    site.clear().await?;
                    verdict
                };
                $suite = if backend == Backend::Postgres { $suite.ignored_test(&name, test) } else { $suite.test(&name, test) };
            )+
        }
    };
}

fn main() -> ExitCode {
    if std::env::args().nth(1).as_deref() == Some(host::ROLE) {
        return host::main();
    }
    if std::env::var_os(flat_file::ROLE).is_some() {
        return dormouse_cli::main(flat_file::registry());
    }
    let mut suite = Suite::new();
    tests!(suite, [Backend::Sqlite, Backend::Postgres], activation:
        a_start_brings_up_the_right_host_and_only_that,
        a_due_timer_brings_up_its_host,
        a_schedule_brings_up_its_host,
        a_signal_brings_up_its_host,
        a_resume_brings_up_its_host,
        a_cancel_brings_up_its_host,
        a_lapsed_lock_brings_up_its_host,
        a_child_brings_up_another_application,
        work_sent_at_any_point_of_an_idle_exit_is_not_lost,
        a_busy_host_is_never_stopped,
        commands_reach_a_managed_host,
        two_services_run_an_instance_and_a_command_once,
    );
    tests!(suite, [Backend::Sqlite, Backend::Postgres], supervision:
        a_crashed_hosts_locks_are_freed_at_once,
        sigterm_drains_every_host,
        a_killed_service_leaves_no_orphan_and_no_step_runs_twice,
        a_host_that_hangs_on_a_command_leads_to_the_error_log,
    );
    tests!(suite, [Backend::Sqlite], supervision:
        a_hosts_output_is_logged_under_its_name_as_plain_text,
        only_its_user_can_reach_a_hosts_socket,
        a_crash_loop_backs_off_and_is_shown,
        a_missing_program_is_reported_and_stops_no_other,
        an_address_that_is_not_configured_is_reported_and_never_run,
        a_workflow_that_its_host_lacks_is_reported_and_starts_no_loop,
        a_host_on_another_store_is_refused,
        a_program_that_starts_no_host_is_killed,
        an_orphan_that_hangs_ends_itself,
        a_frozen_host_is_replaced,
        what_a_crashed_host_started_is_killed_with_it,
        a_host_that_stops_as_it_starts_is_backed_off,
        a_program_that_never_calls_run_still_gives_way,
    );
    tests!(suite, [Backend::Sqlite], configuration:
        each_mistake_is_refused_with_its_line_and_column,
        a_file_from_windows_and_in_another_folder_works,
        sighup_applies_a_change_without_disturbing_a_busy_host,
        a_renamed_application_keeps_its_sleepers,
        an_application_that_is_always_on_runs_with_no_work,
    );
    tests!(suite, [Backend::Sqlite], metrics: the_service_shows_what_its_hosts_measure_while_they_run_and_after);
    tests!(suite, [Backend::FlatFile], activation: commands_reach_a_managed_host, a_signal_brings_up_its_host);
    suite.run()
}
