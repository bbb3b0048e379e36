//! The screen of `top`.

use std::path::Path;

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState};

use super::Top;
use crate::approvals;
use crate::print::{self, one_line};
use crate::untyped::{items, text};

const KEYS: &str = "↑↓ select   f follow   a approve   d deny   c cancel   q quit";

impl Top {
    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let (screen, request) = (frame.area(), self.row().and_then(|row| row.request.as_ref()));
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
            Some(action) => Line::from(format!("{}? y/n", action.words)).bold(),
            None if self.notice.is_empty() => Line::from(KEYS).dim(),
            None => Line::from_iter([one_line(&self.notice).into(), "   ".into(), KEYS.dim()]),
        };
        frame.render_widget(footer, foot);
    }

    fn summary(&self) -> Vec<Line<'static>> {
        let (all, quota) = (&self.overview, &self.overview["rate_limit"]);
        let used = ["primary", "secondary"]
            .iter()
            .filter_map(|window| quota[window]["used_percent"].as_f64());
        let used = used
            .reduce(f64::max)
            .map_or("unknown".to_owned(), |percent| format!("{percent:.0}% used"));
        let (queue, waiting) = (&all["queue"], items(&all["requests"]).len());
        let mut lines = vec![Line::from(format!(
            "{} running, {} queued, {waiting} waiting   memory {} MB   quota {used}",
            text(&queue["running"]),
            text(&queue["queued"]),
            all["memory_bytes"].as_u64().unwrap_or(0) / 1_000_000,
        ))];
        let left: usize =
            items(&all["cleanup_pending"]).iter().map(|case| items(&case["processes"]).len()).sum();
        if !items(&all["cleanup_pending"]).is_empty() {
            lines.push(Line::styled(
                format!("Cleanup is pending, for {left} processes: see `codexctl status`."),
                colour(Color::Red),
            ));
        }
        lines
    }

    fn draw_table(&self, frame: &mut Frame, area: Rect) {
        let is_wide = area.width >= 140;
        let row = |row: &super::Row| {
            let name = Path::new(&row.cwd).file_name().unwrap_or_default().to_string_lossy();
            let tokens = row
                .tokens
                .map(|n| if n < 10_000 { n.to_string() } else { format!("{}k", n / 1000) });
            let cells: [&str; 8] = [
                &row.id,
                &row.kind,
                &row.state,
                &row.elapsed(),
                &tokens.unwrap_or_default(),
                if is_wide { &*row.cwd } else { &*name },
                &row.prompt,
                &row.activity,
            ];
            Row::new(cells.map(one_line)).style(match &*row.state {
                "waiting" => colour(Color::Yellow).bold(),
                "failed" | "error" | "timeout" => colour(Color::Red),
                "done" | "cancelled" | "idle" => Style::new().dim(),
                _ => Style::new(),
            })
        };
        // The ids of threads begin with the time.
        let narrow_id = if self.rows.iter().any(|row| row.kind == "thread") { 13 } else { 8 };
        let (id, workspace) =
            if is_wide { (Length(20), Fill(2)) } else { (Length(narrow_id), Length(9)) };
        let table = Table::new(
            self.rows.iter().map(row),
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

fn colour(colour: Color) -> Style {
    if std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty()) {
        Style::new()
    } else {
        Style::new().fg(colour)
    }
}

/// By characters, so that the number of lines is known and no space is dropped.
fn wrap(text: &str, width: u16) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for whole in print::harmless(text).replace('\t', "    ").lines() {
        let (mut line, mut used) = (String::new(), 0);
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
