//! Loads all lists of a configuration.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, anyhow, ensure};

use super::{
    Counts, FileState, Geo, ListReport, ListRole,
    collect::{Collector, List, MAX_ENTRIES, Mark},
    copies,
    files::{Files, Input, Occasion},
    format,
    geo::{Contents, Database},
    guard::Guard,
    sizes,
};
use crate::{
    config::{Config, GeoSelection, ListConfig, ListFile},
    files::Draft,
    model::{Access, AddressSet, HostFacts, Lists},
    value::printable,
};

pub struct Loaded {
    pub lists: Lists,
    pub geo: Geo,
    /// One for each file, each choice of countries and networks, and the `sources` of `[allow]`
    /// and `[deny]`.
    pub reports: Vec<ListReport>,
    directory: Option<PathBuf>,
    drafts: Vec<(PathBuf, Draft)>,
}

impl Loaded {
    /// Takes the present size of every list as right, however much it shrank.
    pub fn accept_sizes(&mut self) {
        self.reports.iter_mut().for_each(|report| report.shrunk_from = None);
    }

    /// Makes the files that were read the last good copies. Call it once the lists are in force.
    /// A failure is noted in the file's report.
    pub fn keep_copies(&mut self) {
        let Some(directory) = &self.directory else { return };
        let files = self.reports.iter().filter_map(|report| report.file.as_ref());
        let wanted: HashSet<_> = files.map(|file| copies::path(directory, file)).collect();
        // A start without the usual configuration must not cost the copies.
        if wanted.is_empty() {
            return;
        }
        for (path, draft) in self.drafts.drain(..) {
            let failure = draft.commit().err().map(|error| error.to_string());
            for report in self.reports.iter_mut().filter(|it| it.file.as_ref() == Some(&path)) {
                report.state.not_copied = failure.clone();
            }
        }
        copies::keep_only(directory, &wanted);
        // Where this cannot be written, neither can the copies, and the reports say so.
        _ = sizes::save(directory, &self.reports);
    }
}

/// A list of the configuration, and what it is for: `None` is a rule's.
type Use<'a> = (&'a ListConfig, Option<Access>);

pub fn load(config: &Config, host: &HostFacts, occasion: Occasion) -> Result<Loaded> {
    let of_rules = config.rules.iter().filter_map(|rule| Some((rule.from.as_ref()?, None)));
    let access = [(&config.allow, Some(Access::Allow)), (&config.deny, Some(Access::Deny))];
    let mut loader = Loader {
        uses: access.into_iter().chain(of_rules).collect(),
        files: Files { occasion, drafts: Vec::new() },
        guard: Guard::new(host),
        room: MAX_ENTRIES,
        parsed: HashMap::new(),
        databases: Vec::new(),
        reports: Vec::new(),
    };
    let geo = config.geo_files.iter().map(|path| loader.database(path));
    let geo = Geo(geo.collect::<Result<_>>()?);
    let mut lists = Lists {
        allow: loader.access(&config.allow, Access::Allow)?,
        deny: loader.access(&config.deny, Access::Deny)?,
        has_inline_deny: !config.deny.sources.is_empty(),
        ..Lists::default()
    };
    for (position, rule) in config.rules.iter().enumerate() {
        if let Some(from) = &rule.from {
            let role = |_| ListRole::From { rule: rule.rule.name.clone() };
            let parts = loader.files_and_geo(from, None, role)?;
            let mut all: AddressSet = from.sources.iter().copied().collect();
            all.extend(parts.iter().flat_map(AddressSet::ranges));
            lists.from.push((position, all));
        }
        lists.to.extend(rule.to.iter().map(|to| (position, to.iter().copied().collect())));
    }
    let (mut reports, mut directory) = (loader.reports, None);
    match occasion {
        Occasion::Check => {}
        Occasion::Enforce(copies) => {
            sizes::compare(copies, &mut reports);
            directory = Some(copies.to_owned());
        }
        Occasion::Rebuild(_, earlier) => {
            reports
                .iter_mut()
                .zip(earlier)
                .for_each(|(new, old)| new.shrunk_from = old.shrunk_from);
        }
    }
    Ok(Loaded { lists, geo, reports, directory, drafts: loader.files.drafts })
}

struct Loader<'a> {
    /// In the order in which they are loaded.
    uses: Vec<Use<'a>>,
    files: Files<'a>,
    guard: Guard,
    /// How many more entries may follow.
    room: usize,
    /// For each file that was read, its lists that are not yet taken, the next one last.
    parsed: HashMap<&'a Path, (Vec<List>, FileState)>,
    databases: Vec<Contents>,
    reports: Vec<ListReport>,
}

impl<'a> Loader<'a> {
    fn access(&mut self, config: &'a ListConfig, access: Access) -> Result<Vec<AddressSet>> {
        let role = |position| match access {
            Access::Allow => ListRole::Allow { position },
            Access::Deny => ListRole::Deny { position },
        };
        let mut sets = Vec::new();
        if !config.sources.is_empty() {
            let counts = Counts { entries: config.sources.len(), ..Counts::default() };
            self.room = self.room.saturating_sub(counts.entries);
            let list = List::new(config.sources.iter().copied().collect(), counts);
            sets.push(self.report(list, ListReport::new(role(0))));
        }
        let first = sets.len();
        sets.extend(self.files_and_geo(config, Some(access), |index| role(first + index))?);
        Ok(sets)
    }

    fn files_and_geo(
        &mut self,
        config: &'a ListConfig,
        purpose: Option<Access>,
        role: impl Fn(usize) -> ListRole,
    ) -> Result<Vec<AddressSet>> {
        let mut sets = Vec::new();
        for file in &config.files {
            sets.push(self.file(file, role(sets.len()))?);
        }
        if !config.geo.is_empty() {
            sets.push(self.geo(&config.geo, purpose, role(sets.len()))?);
        }
        Ok(sets)
    }

    fn report(&mut self, list: List, report: ListReport) -> AddressSet {
        self.reports.push(ListReport { counts: list.counts, ..report });
        list.addresses
    }

    fn file(&mut self, file: &'a ListFile, role: ListRole) -> Result<AddressSet> {
        let path = &*file.path;
        let (mut lists, state) = match self.parsed.remove(path) {
            Some(parsed) => parsed,
            None => self.parse_for_all_uses(path)?,
        };
        let list = lists.pop().expect("a file is parsed once for each use");
        self.parsed.insert(path, (lists, state.clone()));
        let selection = (!file.selection.is_empty()).then(|| file.selection.to_string());
        let file = Some(path.to_owned());
        Ok(self.report(list, ListReport { file, selection, state, ..ListReport::new(role) }))
    }

    /// A file has one copy, so it is good only if it is good for every list that uses it.
    fn parse_for_all_uses(&mut self, path: &Path) -> Result<(Vec<List>, FileState)> {
        let parse = |input: &Input| {
            let (mut lists, mut room) = (Vec::new(), self.room);
            for (config, purpose) in &self.uses {
                for ListFile { selection, .. } in config.files.iter().filter(|it| it.path == path) {
                    let collector = Collector::new(*purpose, &self.guard, room);
                    let list = format::read(input.bytes()?, input.path, selection, collector)?;
                    room -= list.counts.entries;
                    lists.insert(0, list);
                }
            }
            Ok((lists, room))
        };
        let ((lists, room), state) = self.files.read(path, parse)?;
        self.room = room;
        Ok((lists, state))
    }

    fn database(&mut self, path: &Path) -> Result<Arc<Database>> {
        let selections = || self.uses.iter().map(|(config, _)| &config.geo);
        let countries = selections().flat_map(|geo| &geo.countries).copied().collect();
        let asns = selections().flat_map(|geo| &geo.asns).copied().collect();
        let parse = |input: &Input| {
            let scanned = Database::read(input.bytes()?)
                .and_then(|database| Ok((database.scan(&countries, &asns)?, database)));
            scanned.map_err(|cause| anyhow!("{}: {cause:#}", printable(input.path.display())))
        };
        let ((contents, database), state) = self.files.read(path, parse)?;
        let counts = Counts { entries: contents.networks, ..Counts::default() };
        let file = Some(path.to_owned());
        self.reports.push(ListReport { file, counts, state, ..ListReport::new(ListRole::Geo) });
        self.databases.push(contents);
        Ok(Arc::new(database))
    }

    fn geo(
        &mut self,
        selection: &GeoSelection,
        purpose: Option<Access>,
        role: ListRole,
    ) -> Result<AddressSet> {
        let unmatched = self.unmatched(selection)?;
        let countries: HashSet<_> = selection.countries.iter().copied().map(Some).collect();
        let asns: HashSet<_> = selection.asns.iter().copied().map(Some).collect();
        let mut collector = Collector::new(purpose, &self.guard, self.room);
        for (range, country, asn) in self.databases.iter().flat_map(|it| &it.wanted) {
            if countries.contains(country) || asns.contains(asn) {
                collector.add(*range, Mark::None, None)?;
            }
        }
        let list = collector.finish();
        self.room -= list.counts.entries;
        let selection = Some(selection.names().collect::<Vec<_>>().join(","));
        Ok(self.report(list, ListReport { selection, unmatched, ..ListReport::new(role) }))
    }

    /// The countries and AS numbers that no database has a network for. That is no error for a
    /// real code: an update of a database that drops one must not prevent a start.
    fn unmatched(&self, GeoSelection { countries, asns }: &GeoSelection) -> Result<Vec<String>> {
        let any = |has: &dyn Fn(&Contents) -> bool| self.databases.iter().any(has);
        ensure!(
            countries.is_empty() || any(&|it| !it.countries.is_empty()),
            "none of geo_files has countries; add a Country or City database"
        );
        ensure!(
            asns.is_empty() || any(&|it| !it.asns.is_empty()),
            "none of geo_files has AS numbers; add an ASN database"
        );
        let mut unmatched = Vec::new();
        for country in countries.iter().filter(|code| !any(&|it| it.countries.contains(code))) {
            ensure!(
                country.is_assigned(),
                "countries has the unknown code \"{country}\"; use those of ISO 3166, such as GB \
                 for the United Kingdom"
            );
            unmatched.push(country.to_string());
        }
        let absent = asns.iter().filter(|asn| !any(&|it| it.asns.contains(asn)));
        unmatched.extend(absent.map(ToString::to_string));
        Ok(unmatched)
    }
}
