//! A set of transactions in the binary log: by GTID where the server has them, and otherwise by file and offset.

use std::collections::BTreeMap;
use std::fmt;

use mysql_async::{GnoInterval, Sid};

/// Both ends are included.
type Ranges = Vec<(u64, u64)>;

#[derive(Debug, Clone, PartialEq)]
pub enum BinlogPosition {
    /// MySQL's, by the server's uuid with any tag.
    Gtids(BTreeMap<String, Ranges>),
    /// MariaDB's: in each domain, the last number and the server that gave it.
    Domains(BTreeMap<u32, (u64, u32)>),
    /// Everything up to here. The number is that in the file's name.
    Offset { number: u64, offset: u64, file: String },
}

impl BinlogPosition {
    pub fn gtids(text: &str) -> Option<Self> {
        let mut sets: BTreeMap<String, Ranges> = BTreeMap::new();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (uuid, parts) = entry.split_once(':')?;
            let mut origin = uuid.to_owned();
            for part in parts.split(':') {
                match part.split_once('-').unwrap_or((part, part)) {
                    _ if !part.starts_with(|letter: char| letter.is_ascii_digit()) => origin = format!("{uuid}:{part}"),
                    (first, last) => {
                        sets.entry(origin.clone()).or_default().push((first.parse().ok()?, last.parse().ok()?))
                    }
                }
            }
        }
        Some(Self::Gtids(sets))
    }

    pub fn domains(text: &str) -> Option<Self> {
        let entry = |gtid: &str| {
            let [domain, server, number] = gtid.trim().split('-').collect::<Vec<_>>()[..] else { return None };
            Some((domain.parse().ok()?, (number.parse().ok()?, server.parse().ok()?)))
        };
        text.split(',').filter(|gtid| !gtid.is_empty()).map(entry).collect::<Option<_>>().map(Self::Domains)
    }

    pub fn offset(file: &str, offset: u64) -> Option<Self> {
        Some(Self::Offset { number: file.rsplit('.').next()?.parse().ok()?, offset, file: file.to_owned() })
    }

    /// Reads what `Display` writes.
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once(' ')? {
            ("gtid", rest) => Self::gtids(rest),
            ("mariadb", rest) => Self::domains(rest),
            (_, rest) => rest.rsplit_once(':').and_then(|(file, offset)| Self::offset(file, offset.parse().ok()?)),
        }
    }

    /// For MariaDB: each domain, with its last number and the server that gave it.
    pub fn last_in_domains(&self) -> Vec<(u32, u64, u32)> {
        match self {
            Self::Domains(last) => last.iter().map(|(domain, (number, server))| (*domain, *number, *server)).collect(),
            Self::Gtids(_) | Self::Offset { .. } => Vec::new(),
        }
    }

    /// False if the two are of different kinds.
    pub fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Gtids(ours), Self::Gtids(theirs)) => theirs.iter().all(|(origin, ranges)| {
                let is_held = |(first, last): &(u64, u64)| {
                    ours.get(origin).into_iter().flatten().any(|(from, to)| from <= first && last <= to)
                };
                ranges.iter().all(is_held)
            }),
            (Self::Domains(ours), Self::Domains(theirs)) => {
                theirs.iter().all(|(domain, (number, _))| ours.get(domain).is_some_and(|(last, _)| number <= last))
            }
            (Self::Offset { number, offset, .. }, Self::Offset { number: other, offset: further, .. }) => {
                (other, further) <= (number, offset)
            }
            _ => false,
        }
    }

    pub fn add(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::Gtids(ours), Self::Gtids(theirs)) => {
                for (origin, more) in theirs {
                    let ranges = ours.entry(origin.clone()).or_default();
                    ranges.extend(more);
                    ranges.sort_unstable();
                    ranges.dedup_by(|next, kept| {
                        let is_adjoining = next.0 <= kept.1 + 1;
                        if is_adjoining {
                            kept.1 = kept.1.max(next.1);
                        }
                        is_adjoining
                    });
                }
            }
            (Self::Domains(ours), Self::Domains(theirs)) => {
                for (domain, last) in theirs {
                    let known = ours.entry(*domain).or_insert(*last);
                    *known = (*known).max(*last);
                }
            }
            (ours, _) if other.includes(ours) => *ours = other.clone(),
            _ => {}
        }
    }

    /// What both hold.
    pub fn shared_with(self, other: &Self) -> Self {
        match (self, other) {
            (Self::Gtids(ours), Self::Gtids(theirs)) => {
                let overlap = |(origin, ranges): (String, Ranges)| {
                    let pairs = ranges
                        .iter()
                        .flat_map(|a| theirs.get(&origin).into_iter().flatten().map(|b| (a.0.max(b.0), a.1.min(b.1))));
                    let shared: Ranges = pairs.filter(|(first, last)| first <= last).collect();
                    (!shared.is_empty()).then_some((origin, shared))
                };
                Self::Gtids(ours.into_iter().filter_map(overlap).collect())
            }
            (Self::Domains(ours), Self::Domains(theirs)) => Self::Domains(
                ours.into_iter().filter_map(|(domain, last)| Some((domain, last.min(*theirs.get(&domain)?)))).collect(),
            ),
            (ours, _) => {
                if ours.includes(other) {
                    other.clone()
                } else {
                    ours
                }
            }
        }
    }

    /// As a request for the log takes them.
    pub fn sids(sets: &BTreeMap<String, Ranges>) -> Option<Vec<Sid<'static>>> {
        let sid = |(origin, ranges): (&String, &Ranges)| {
            let intervals = ranges.iter().map(|(first, last)| GnoInterval::new(*first, last + 1)).collect();
            Some(format!("{origin}:1").parse::<Sid>().ok()?.with_intervals(intervals))
        };
        sets.iter().map(sid).collect()
    }

    /// In the server's own spelling.
    pub fn text(&self) -> String {
        let range =
            |(first, last): &(u64, u64)| if first == last { format!(":{first}") } else { format!(":{first}-{last}") };
        match self {
            Self::Gtids(sets) => sets
                .iter()
                .map(|(origin, it)| origin.clone() + &it.iter().map(range).collect::<String>())
                .collect::<Vec<_>>()
                .join(","),
            Self::Domains(last) => last
                .iter()
                .map(|(domain, (number, server))| format!("{domain}-{server}-{number}"))
                .collect::<Vec<_>>()
                .join(","),
            Self::Offset { file, offset, .. } => format!("{file}:{offset}"),
        }
    }
}

impl fmt::Display for BinlogPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self {
            Self::Gtids(_) => "gtid",
            Self::Domains(_) => "mariadb",
            Self::Offset { .. } => "file",
        };
        write!(f, "{kind} {}", self.text())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_of_each_kind_join_meet_and_read_back() {
        for [a, b, both, either] in [
            ["gtid u:1-5:9,u:tag:1", "gtid u:4-8,v:1", "gtid u:4-5", "gtid u:1-9,u:tag:1,v:1"],
            ["mariadb 0-1-10,1-2-3", "mariadb 0-7-9", "mariadb 0-7-9", "mariadb 0-1-10,1-2-3"],
            ["file log.999999:900", "file log.1000000:4", "file log.999999:900", "file log.1000000:4"],
        ] {
            let mut a = BinlogPosition::parse(a).unwrap();
            let b = BinlogPosition::parse(b).unwrap();
            let shared = a.clone().shared_with(&b);
            assert!(a.includes(&shared) && b.includes(&shared));
            a.add(&b);
            assert!(a.includes(&b) && !shared.includes(&a));
            assert_eq!([shared.to_string(), a.to_string()], [both, either]);
        }
    }
}
