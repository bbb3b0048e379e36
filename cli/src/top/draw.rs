//! The screen of `top`.

use codexd_proto::replies::{RateLimit, SessionState, ThreadState};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState};

use super::Top;
use super::rows::{self, Kind, State};
use crate::approvals;
use crate::jobs::JobState;
use crate::print::{self, one_line};

const KEYS: &str = "↑↓ select   f follow   t attach   a approve   d deny   c cancel   q quit";
const BEFORE_FIRST_UPDATE: &str = "- running, - queued, 0 waiting   memory 0 MB   quota unknown";

impl Top {
    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let screen = frame.area();
        let request = self.row().and_then(|row| row.request.as_ref());
        let asked = request
            .map(|request| wrap(&approvals::describe(request), screen.width))
            .unwrap_or_default();
        let summary = self.summary();
        let room = screen.height.saturating_sub(summary.len() as u16 + 5);
        self.is_request_whole = asked.len() <= room.into();
        let request_height =
            if asked.is_empty() { 0 } else { asked.len().min(room.into()) as u16 + 1 };
        let log_share = if self.followed.is_some() { Fill(2) } else { Length(0) };
        let parts =
            [Length(summary.len() as u16), Fill(1), log_share, Length(request_height), Length(1)];
        let [head, table, log, request, foot] = Layout::vertical(parts).areas(screen);

        frame.render_widget(Paragraph::new(summary), head);
        self.draw_table(frame, table);
        let pane = |title| Block::new().borders(Borders::TOP).title(title);
        if let Some((_, shown)) = &self.followed {
            let mut lines = wrap(shown, log.width);
            lines.drain(..lines.len().saturating_sub(usize::from(log.height).saturating_sub(1)));
            frame.render_widget(
                Paragraph::new(lines).block(pane(format!("Following {} ", self.selected))),
                log,
            );
        }
        frame.render_widget(Paragraph::new(asked).block(pane("Codex asks ".to_owned())), request);
        let footer = match &self.proposed {
            Some(action) => Line::from(format!("{action}? y/n")).bold(),
            None if self.notice.is_empty() => Line::from(KEYS).dim(),
            None => Line::from_iter([one_line(&self.notice).into(), "   ".into(), KEYS.dim()]),
        };
        frame.render_widget(footer, foot);
    }

    fn summary(&self) -> Vec<Line<'static>> {
        let Some(live) = &self.live else {
            return vec![Line::from(BEFORE_FIRST_UPDATE)];
        };
        let overview = &live.overview;
        let mut lines = vec![Line::from(format!(
            "{} running, {} queued, {} waiting   memory {} MB   quota {}",
            overview.queue.running,
            overview.queue.queued,
            live.requests.len(),
            live.memory_bytes / 1_000_000,
            quota(overview.rate_limit.as_ref()),
        ))];
        if !overview.cleanup_pending.is_empty() {
            let left: usize =
                overview.cleanup_pending.iter().map(|case| case.processes.len()).sum();
            lines.push(Line::styled(
                format!("Cleanup is pending, for {left} processes: see `codexctl status`."),
                colour(Color::Red),
            ));
        }
        lines
    }

    fn draw_table(&self, frame: &mut Frame, area: Rect) {
        let is_wide = area.width >= 140;
        // The ids of threads begin with the time, so more characters are needed to tell them apart.
        let narrow_id = if self.rows.iter().any(|row| row.kind == Kind::Thread) { 13 } else { 8 };
        let id = Length(if is_wide { 20 } else { narrow_id });
        let workspace = if is_wide { Fill(2) } else { Length(9) };
        let table = Table::new(
            self.rows.iter().map(|row| table_row(row, is_wide)),
            [id, Length(8), Length(9), Length(4), Length(6), workspace, Fill(2), Fill(2)],
        );
        let table = table.header(
            Row::new(["ID", "KIND", "STATE", "TIME", "TOKENS", "WORKSPACE", "PROMPT", "ACTIVITY"])
                .bold(),
        );
        let mut state = TableState::new()
            .with_selected(self.rows.iter().position(|row| row.id == self.selected));
        frame.render_stateful_widget(
            table.row_highlight_style(Style::new().reversed()).highlight_symbol(">"),
            area,
            &mut state,
        );
    }
}

/// The use of the fuller of the two windows.
fn quota(rate_limit: Option<&RateLimit>) -> String {
    let windows = rate_limit.into_iter().flat_map(|limit| [limit.primary, limit.secondary]);
    match windows.flatten().map(|window| window.used_percent).reduce(f64::max) {
        Some(percent) => format!("{percent:.0}% used"),
        None => "unknown".to_owned(),
    }
}

fn table_row(row: &rows::Row, is_wide: bool) -> Row<'static> {
    let tokens = match row.tokens {
        None => String::new(),
        Some(count @ ..10_000) => count.to_string(),
        Some(count) => format!("{}k", count / 1000),
    };
    let workspace =
        if is_wide { row.cwd.as_os_str() } else { row.cwd.file_name().unwrap_or_default() };
    let cells: [&str; 8] = [
        &row.id,
        row.kind.label(),
        &row.state.label(),
        &row.time.label(),
        &tokens,
        &workspace.to_string_lossy(),
        &row.prompt,
        row.activity.as_deref().unwrap_or_default(),
    ];
    Row::new(cells.map(one_line)).style(style(row.state))
}

fn style(state: State) -> Style {
    match state {
        State::Job(JobState::Waiting) | State::Thread(ThreadState::Waiting) => {
            colour(Color::Yellow).bold()
        }
        State::Job(JobState::Failed | JobState::Error | JobState::Timeout)
        | State::Session(SessionState::Failed) => colour(Color::Red),
        State::Job(JobState::Done | JobState::Cancelled)
        | State::Session(SessionState::Cancelled)
        | State::Thread(ThreadState::Idle) => Style::new().dim(),
        _ => Style::new(),
    }
}

fn colour(colour: Color) -> Style {
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        Style::new()
    } else {
        Style::new().fg(colour)
    }
}

/// Wraps by characters, so that the number of lines is known and no space is dropped.
fn wrap(text: &str, width: u16) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for whole in print::harmless(text).replace('\t', "    ").lines() {
        let mut line = String::new();
        let mut used = 0;
        for character in whole.chars() {
            let columns = Span::raw(character.to_string()).width();
            if used + columns > width.into() {
                lines.push(Line::from(std::mem::take(&mut line)));
                used = 0;
            }
            line.push(character);
            used += columns;
        }
        lines.push(Line::from(line));
    }
    lines
}
