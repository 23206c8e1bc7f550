//! Chooses a gateway's settings for some files, and says why.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use flow::{Error, Span, Time};
use serde_json::{Map, Value as Json, json};
use stages::{MAX_FIELDS, Target, TargetKind};

use crate::autumn;
use crate::cell::{is_among, is_named, mentions};
use crate::failure;
use crate::folder::Folder;
use crate::input::Numbered;
use crate::layout::{Files, Layout, Roles, is_place};
use crate::survey::{Extent, MAX_STATES, STEPS, Series};

/// What names a label, from the most to the least telling.
const LABELS: [&str; 4] = [
    "occupan* occupied presen* anwesen* belegt aanwezig* ocupa*",
    "label target people persons headcount attendance",
    "motion movement pir bewegung* beweging* movimento movimiento mouvement",
    "person tracker",
];
const UPKEEP: &str = "batt* linkquality lqi rssi snr uptime firmware heap";
const NUMBERINGS: &str = "id index idx row no nr seq sequence entry unnamed record";
const POSITIONS: &str = "latitude longitude elevation lat lon lng";
const QUANTITIES: &str =
    "wh kwh mwh energy energie* consum* verbrauch* verbruik* usage volume m³ m3 litre* liter* rain* precip*";
const TOTALS: &str = "total counter cumul* meter zähler*";
const LEVELS: &str = "temp* hum* co2 pressure rate power price";
/// A column restates the label if it gives it away in this share of the rows of each class.
const RESTATED: f64 = 0.99;

/// What the user has said about some files.
#[derive(Default)]
pub struct Wishes {
    pub layout: Layout,
    pub label: Vec<String>,
    /// By default, it follows from the label.
    pub target: Option<TargetKind>,
    pub timezone: Option<String>,
}

pub struct Proposal {
    /// The gateway's keys but `data`, in the order in which to write them.
    pub settings: Map<String, Json>,
    /// What was chosen, and what was left out.
    pub notes: Vec<String>,
    /// From the first row to the last.
    pub length: Span,
    pub step: Span,
    pub has_label: bool,
}

type Named = (String, Series);

/// A few of many names.
pub(crate) fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| format!("`{}`", flow::excerpt(name.as_ref(), 60))).collect();
    let more = names.len().checked_sub(6).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    names[..names.len().min(6)].join(", ") + more.unwrap_or_default().as_str()
}

fn is_tracker(name: &str) -> bool {
    name.starts_with("person.") || name.starts_with("device_tracker.")
}

impl Series {
    fn is_numeric(&self) -> bool {
        self.numbers > self.texts
    }

    fn is_flag(&self) -> bool {
        // A slip or two in a long column are rejects, and no states of their own.
        self.beyond_one == 0 && (self.is_numeric() || self.other_words <= (self.texts / 100).min(2))
    }

    fn is_count(&self) -> bool {
        self.is_numeric() && self.uncountable == 0 && self.largest <= 1000.0
    }

    /// Whether it is written only when it changes, at no steady rate.
    fn is_on_change(&self) -> bool {
        let gaps: u64 = self.gaps.iter().sum();
        self.is_flag() && gaps >= 4 && (self.rises + self.falls) * 10 >= gaps * 9 && self.gap(0.1) != self.gap(0.9)
    }

    /// Whether its words stand for whole series that follow each other in the file, over the same time.
    fn is_grouping(&self) -> bool {
        let extents: Vec<_> = self.words.values().collect();
        extents.len() > 1
            && self.switches < extents.len() as u64
            && extents.windows(2).all(|pair| pair[0].length() > Span::ZERO && pair[0].overlaps(*pair[1]))
    }

    fn restates(&self, label: &BTreeMap<(u64, Time), bool>) -> bool {
        let mut classes = BTreeMap::<u64, [u64; 2]>::new();
        for (house, time, value) in &self.points {
            let state = if self.is_numeric() { u64::from(*value != 0.0) } else { value.to_bits() };
            label.get(&(*house, *time)).inspect(|class| classes.entry(state).or_default()[usize::from(**class)] += 1);
        }
        let is_given_away = |class: usize| {
            let all: u64 = classes.values().map(|counts| counts[class]).sum();
            let right: u64 =
                classes.values().filter(|counts| counts[class] > counts[1 - class]).map(|counts| counts[class]).sum();
            all >= 10 && right as f64 >= all as f64 * RESTATED
        };
        is_given_away(0) && is_given_away(1)
    }
}

/// The list in which a series belongs, or why it is left out.
fn kind(name: &str, series: &Series) -> Result<&'static str, &'static str> {
    let (hint, changes) = (format!("{name} {}", series.unit), series.rises + series.falls);
    let is_quantity = mentions(&hint, QUANTITIES) && !mentions(name, LEVELS) && !series.unit.contains('/');
    let is_growing = series.rises > series.falls * 6 && (series.falls - series.falls_by_half) * 50 <= series.rises;
    let gaps: u64 = series.gaps.iter().sum();
    let counts_rows = series.uncountable == 0 && series.is_numeric() && gaps > 2 && !is_quantity;
    Ok(match () {
        () if series.numbers + series.texts == 0 => return Err("empty"),
        () if mentions(name, UPKEEP) || name.contains(crate::OWN_ENTITIES) => return Err("about the device itself"),
        () if is_among(name, POSITIONS) && changes == 0 => return Err("a position"),
        () if counts_rows && series.rises_by_one * 20 >= gaps * 19 && !mentions(name, LEVELS) => {
            return Err("a row number");
        }
        () if series.is_numeric()
            && series.uncountable == 0
            && name.split(['.', '_', ' ', ':']).all(|word| {
                word.parse::<u8>().is_ok() || word.is_empty() || is_among(word, NUMBERINGS) || word == "#"
            })
            && !name.starts_with(|first: char| first.is_ascii_digit()) =>
        {
            return Err("a row number");
        }
        () if name.to_lowercase().ends_with("_id") => return Err("an id"),
        () if is_tracker(name) || (series.is_flag() && !is_quantity && (series.texts > 0 || series.largest > 0.0)) => {
            "flags"
        }
        () if !series.is_numeric() && series.words.len() > MAX_STATES => return Err("text with many different values"),
        () if !series.is_numeric() && changes == 0 => return Err("text that never changes"),
        () if !series.is_numeric() => "states",
        () if is_growing
            && !mentions(name, LEVELS)
            && (is_quantity || mentions(name, TOTALS) || series.rises >= 100 * (1 + series.falls)) =>
        {
            "counters"
        }
        () if is_quantity && changes == 0 && series.largest > 0.0 && gaps > 2 => "counters",
        () if is_quantity => "amounts",
        () => "readings",
    })
}

/// The series of all files. One keeps its bare name unless another file has that name for the same time.
fn gather(folder: &mut Folder) -> Result<Vec<Named>, Error> {
    let (files, mut all, mut places) = (folder.surveyed()?, Vec::<Named>::new(), Numbered::default());
    for (input, survey) in &files {
        // A sensor of a long table need not fill every column.
        let is_there = |(_, series): &&Named| {
            series.numbers + series.texts > 0 || input.roles.entity.is_empty() || input.roles.value.is_some()
        };
        for (name, series) in survey.series.iter().filter(is_there) {
            let clashes = files.iter().any(|(other, its)| {
                let is_beside =
                    other.path != input.path && other.house == input.house && its.extent.overlaps(survey.extent);
                is_beside && its.series.iter().any(|(own, _)| is_named(own, name))
            });
            let is_vague = is_among(name, crate::layout::VALUES) || (clashes && input.roles.entity.is_empty());
            let name = input.qualified(name).filter(|_| is_vague).unwrap_or(name.clone());
            match all.get_mut(places.number(&name.to_lowercase())) {
                Some((_, known)) => known.add(series.clone()),
                None => all.push((name, series.clone())),
            }
        }
    }
    Ok(all)
}

/// A better layout, where whole files show what their first rows did not.
fn revised(folder: &mut Folder) -> Result<Option<Layout>, Error> {
    let (layout, all) = (folder.layout.clone(), gather(folder)?);
    let (houses, Roles { house, entity, .. }) = (folder.houses()?.len(), &folder.inputs[0].roles);
    // A word that never changes within a house is only another name for that house.
    let is_grouping = |(_, series): &&Named| series.is_grouping() && (house.is_empty() || series.switches > 0);
    if let Some((name, _)) = all.iter().find(is_grouping).filter(|_| entity.is_empty()) {
        let column = Some(vec![name.clone()].into());
        return Ok(match (&layout.house, &layout.entity) {
            (None, _) if house.is_empty() && all.len() > 2 => Some(Layout { house: column, ..layout }),
            (_, None) => Some(Layout { entity: column, ..layout }),
            _ => None,
        });
    }
    // Devices that measure different things are the sensors of one house.
    let filled: Vec<_> = all.iter().filter(|(name, series)| kind(name, series).is_ok()).collect();
    let differ = filled.iter().filter(|(_, series)| series.houses < houses).count() * 2 > filled.len();
    let is_open =
        layout.house.is_none() && layout.entity.is_none() && house.first().is_some_and(|name| !is_place(name));
    Ok((is_open && differ).then(|| Layout {
        house: Some(Vec::new().into()),
        entity: Some(house.clone().into()),
        ..layout
    }))
}

fn labels<'a>(all: &'a [Named], wished: &[String]) -> Result<Vec<&'a Named>, String> {
    let is_usable = |(name, series): &Named| {
        series.numbers + series.texts > 0 && (is_tracker(name) || series.is_flag() || series.is_count())
    };
    if wished.is_empty() {
        let rank = |(name, series): &Named| {
            let words = LABELS.iter().position(|words| mentions(name, words)).filter(|_| !mentions(name, UPKEEP));
            // Home Assistant calls the same kind of sensor by either name.
            let words = words.map(|rank| if rank == 2 && name.starts_with("binary_sensor.") { 0 } else { rank });
            let is_setting = mentions(
                name,
                "timeout sensitivity delay duration distance illumin* lux temp* automation switch light",
            );
            let is_count = !series.is_flag() && !is_tracker(name);
            words
                .filter(|rank| !is_setting && (!is_count || *rank < 2))
                .map(|rank| (series.rises + series.falls == 0, rank, is_count))
        };
        let best = all.iter().filter(|named| is_usable(named)).filter_map(rank).min();
        return Ok(all.iter().filter(|named| is_usable(named) && best.is_some() && rank(named) == best).collect());
    }
    let mut found = Vec::new();
    for wish in wished {
        let before = found.len();
        found.extend(all.iter().filter(|(name, _)| crate::Name::column(name).fits(wish)));
        if found.len() == before {
            return Err(format!(
                "it has no `{wish}` to be the label, only {}",
                flow::excerpt(&all.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", "), 600)
            ));
        }
    }
    Ok(found)
}

/// What some labels are, unless the `wish` does not suit them.
fn target(labels: &[&Named], wish: Option<TargetKind>) -> Result<Target, String> {
    let kind = |(name, series): &Named| match () {
        () if is_tracker(name) || series.is_flag() => TargetKind::Presence,
        () if series.is_count() && LABELS[..3].iter().chain(&["heads"]).any(|words| mentions(name, words)) => {
            TargetKind::Presence
        }
        () if series.is_numeric() => TargetKind::Number,
        () => TargetKind::Classes,
    };
    let (wish, mut classes) = (wish.or(labels.first().map(|label| kind(label))), Vec::new());
    for named @ (name, series) in labels {
        let rule = match wish {
            _ if series.numbers + series.texts == 0 => "have some values",
            Some(TargetKind::Presence) if kind(named) != TargetKind::Presence && !series.is_count() => {
                "be on or off, or a head count, unless the `target` is another than presence"
            }
            Some(TargetKind::Number) if !series.is_numeric() => "hold numbers",
            Some(TargetKind::Classes) if series.is_count() => {
                classes.extend((0..=series.largest as i64).map(Json::from));
                continue;
            }
            Some(TargetKind::Classes) if series.is_numeric() || series.words.len() > MAX_STATES => {
                "be a count, or have up to 30 different words"
            }
            _ => {
                classes.extend(series.words.keys().cloned().map(Json::from));
                continue;
            }
        };
        return Err(format!("the label `{name}` must {rule}"));
    }
    let mut seen = BTreeSet::new();
    classes.retain(|class| seen.insert(class.to_string()));
    match wish {
        Some(TargetKind::Classes) => Ok(Target::try_from(json!({ "classes": classes }))?),
        Some(TargetKind::Number) => Ok(Target::Number),
        _ => Ok(Target::Presence),
    }
}

/// The step at which most series come, but a minute for faster ones if that leaves enough rows.
fn step_of(used: &[&Series], length: Span) -> Span {
    let mut gaps: Vec<_> =
        used.iter().filter(|series| !series.is_on_change()).filter_map(|series| series.gap(0.5)).collect();
    gaps.sort();
    let mut steps = STEPS.into_iter().map(Span::seconds);
    let finest =
        steps.rfind(|step| *step <= Span::minutes(1) && length.per(*step) >= 100.0).unwrap_or(Span::seconds(1));
    gaps.get(gaps.len().saturating_sub(1) / 2).copied().unwrap_or(finest).max(finest)
}

/// Silence means "unchanged" only for sensors that report on change, or more slowly than the step.
fn hold_of(used: &[&Series], step: Span, is_logged: bool) -> String {
    match used.iter().filter_map(|series| series.gap(0.8)).max() {
        _ if is_logged || used.iter().any(|series| series.is_on_change()) => "forever".into(),
        Some(gap) if gap > step => Span(gap.0 * 2).to_string(),
        _ => "0s".into(),
    }
}

impl Proposal {
    fn set(&mut self, key: &str, value: impl serde::Serialize) {
        self.settings.insert(key.into(), json!(value));
    }

    fn lay_out(&mut self, folder: &mut Folder) -> Result<(), Error> {
        let (houses, roles) = (folder.houses()?, &folder.inputs[0].roles);
        let shared = |names: fn(&Roles) -> &Vec<String>| {
            let is_shared = folder.inputs.iter().all(|input| names(&input.roles) == names(roles));
            (is_shared && !names(roles).is_empty()).then(|| names(roles).clone().into())
        };
        let given = folder.layout.clone();
        let entity = given.entity.or(shared(|roles| &roles.entity));
        let layout = Layout {
            time: given.time.or(shared(|roles| &roles.time)),
            house: given.house.or(shared(|roles| &roles.house)),
            value: given.value.or(roles.value.clone().filter(|_| entity.is_some())),
            jitter: given.jitter.or(folder
                .inputs
                .iter()
                .map(|input| input.roles.jitter)
                .find(|span| *span > Span::ZERO)),
            entity,
            ..given
        };
        self.settings.extend(json!(layout).as_object().cloned().unwrap_or_default());
        if let Some(files) = layout.files.filter(|_| folder.inputs.len() > 1) {
            let part = match files {
                Files::Houses => "houses",
                Files::Sensors => "sensors",
                Files::Periods => "periods",
            };
            self.notes.push(format!("The {} files are {part}.", folder.inputs.len()));
        }
        self.notes.push(format!("The time is in {}.", listed(&roles.time)));
        let column = roles.house.first().map_or(String::new(), |_| format!(", named in {}", listed(&roles.house)));
        let noun = if houses.len() == 1 { "house" } else { "houses" };
        self.notes.push(format!("{} {noun}{column}: {}.", houses.len(), listed(&houses)));
        self.notes.extend(
            roles.entity.first().map(|_| format!("Each row is of the sensor named in {}.", listed(&roles.entity))),
        );
        self.notes.extend(folder.unread());
        Ok(())
    }

    fn choose_zone(&mut self, folder: &mut Folder, wished: Option<&str>) -> Result<(), Error> {
        let (usual, files) = (folder.dataset.map(|set| set.zone), folder.surveyed()?);
        let repeated = files.iter().find_map(|(input, survey)| Some((input, survey.repeated_hour?)));
        match (wished.or(usual), repeated) {
            (Some(zone), _) => self.set("timezone", zone),
            (None, Some((input, hour))) => {
                let zone = autumn::zone_of(hour).ok_or_else(|| failure(&input.path, autumn::complaint(hour)))?;
                self.set("timezone", zone);
                let hour = crate::stamp::civil(hour).strftime("%H:%M on %F");
                self.notes.push(format!("The hour from {hour} comes twice, so times are read as in {zone}."));
            }
            (None, None) if files.iter().any(|(_, survey)| survey.has_local_times) => {
                self.notes.push("Times have no offset and are read as UTC. If they are local, set `timezone`.".into());
            }
            (None, None) => self.notes.push("Daily routines are learnt in UTC. For local days, set `timezone`.".into()),
        }
        for (input, survey) in files {
            let file = input.path.file_name().unwrap_or_default().display();
            let note = |fault| format!("Rejected lines in {file}: {}; {fault}.", survey.rejected);
            self.notes.extend(survey.first_fault.as_ref().map(note));
        }
        Ok(())
    }

    fn choose_fields(&mut self, folder: &mut Folder, wishes: &Wishes) -> Result<(), String> {
        let all = gather(folder).map_err(|error| error.to_string())?;
        let labels = labels(&all, &wishes.label)?;
        let target = target(&labels, wishes.target)?;
        let mut classes = BTreeMap::new();
        for (house, time, value) in labels
            .iter()
            .filter(|(name, _)| target == Target::Presence && !is_tracker(name))
            .flat_map(|(_, series)| &series.points)
        {
            *classes.entry((*house, *time)).or_default() |= *value != 0.0;
        }
        let mut left_out = BTreeMap::<&str, BTreeSet<&str>>::new();
        for (name, reason) in folder.inputs.iter().flat_map(|input| &input.roles.passed_over) {
            left_out.entry(reason).or_default().insert(name);
        }
        let mut lists = BTreeMap::<_, Vec<&Named>>::new();
        for named @ (name, series) in all.iter().filter(|(name, _)| labels.iter().all(|(label, _)| label != name)) {
            let is_discrete = !series.is_numeric()
                || series.largest <= MAX_STATES as f64
                || mentions(name, "count num* occupan* people person*");
            match kind(name, series) {
                Ok(_) if is_discrete && series.restates(&classes) => {
                    left_out.entry("restating the label").or_default().extend([name.as_str()])
                }
                Ok(kind) => lists.entry(kind).or_default().push(named),
                Err(reason) => left_out.entry(reason).or_default().extend([name.as_str()]),
            }
        }
        let reasons = left_out.iter().map(|(reason, names)| format!("Left out as {reason}: {}.", listed(names)));
        let count: usize = lists.values().flatten().map(|(_, series)| series.words.len().max(1)).sum();
        if count + labels.len() == 0 || count > MAX_FIELDS {
            let reasons: String = reasons.map(|reason| format!(" {reason}")).collect();
            return Err(format!("it has {count} readings besides any label, and needs 1 to 1,000.{reasons}"));
        }

        // A handful of values shows no rate.
        let mut used: Vec<_> = lists.values().flatten().chain(&labels).copied().collect();
        let most = used.iter().map(|(_, series)| series.gaps.iter().sum::<u64>()).max().unwrap_or(0);
        let has_rate = |(_, series): &&Named| series.gaps.iter().sum::<u64>() >= most.min(4);
        used.retain(has_rate);
        let used: Vec<_> = used.into_iter().map(|(_, series)| series).collect();
        let is_logged = folder.inputs.iter().any(|input| input.roles.is_logged);
        self.step = if is_logged { step_of(&[], self.length) } else { step_of(&used, self.length) };
        // An amount belongs to its whole interval, which a shorter step would leave empty.
        let intervals = lists.get("amounts").into_iter().flatten().copied().filter(has_rate);
        let intervals = intervals.filter_map(|(_, series)| series.gap(0.5));
        self.step = intervals
            .filter(|_| !is_logged && (labels.is_empty() || target == Target::Number))
            .fold(self.step, Span::max);
        let hold = hold_of(&used, self.step, is_logged);
        self.notes.push(match hold.as_str() {
            "forever" => format!("The step is {}, and each state holds until it changes.", self.step),
            "0s" => format!("The step is {}.", self.step),
            _ => format!("The step is {}, and a reading holds for {hold}.", self.step),
        });
        self.set("step", self.step);
        self.set("hold", hold);
        for (key, what) in [
            ("readings", "Averaged"),
            ("flags", "On or off"),
            ("counters", "Counters, differenced"),
            ("amounts", "Amounts, summed"),
            ("states", "Categories"),
        ] {
            let Some(list) = lists.get(key) else { continue };
            let names = || list.iter().map(|(name, _)| name);
            let states =
                list.iter().map(|(name, series)| (name.clone(), series.words.keys().cloned().collect::<Json>()));
            self.set(key, if key == "states" { states.collect() } else { names().cloned().collect::<Json>() });
            self.notes.push(format!("{what}: {}.", listed(names())));
        }
        let names: Vec<_> = labels.iter().map(|(name, _)| name.clone()).collect();
        self.has_label = !names.is_empty();
        if self.has_label {
            let summed = kind(&labels[0].0, &labels[0].1).ok().filter(|list| ["counters", "amounts"].contains(list));
            let how = match &labels[..] {
                _ if target == Target::Number => "the number in ",
                _ if target != Target::Presence => "the class in ",
                [(name, series)] if !series.is_flag() && !is_tracker(name) => "a count above 0 in ",
                [_] => "",
                _ => "any of ",
            };
            self.notes.push(format!("The label is {how}{}.", listed(&names)));
            match (
                summed.filter(|_| target == Target::Number),
                crate::mapping::slug(&names[0]),
                crate::Names::from(names),
            ) {
                (Some(list), name, from) => {
                    self.set("label", json!({ "name": name, "from": from, "kind": list.trim_end_matches('s') }))
                }
                (None, _, names) => self.set("label", names),
            }
            if target != Target::Presence {
                self.set("target", target);
            }
        }
        self.notes
            .extend((count == 0).then(|| "There are no other readings, so only daily routines can be learnt.".into()));
        self.notes.extend(reasons);
        Ok(())
    }

    /// Also gives the files as they are then laid out.
    pub(crate) fn with_folder(mut folder: Folder, wishes: &Wishes) -> Result<(Self, Folder), Error> {
        let path = &folder.path.clone();
        if let Some(layout) = revised(&mut folder)? {
            folder = Folder::open(path, &Layout { files: wishes.layout.files, ..layout })?;
        }
        let mut extent = Extent::default();
        folder.surveyed()?.iter().for_each(|(_, survey)| extent.add(survey.extent));
        let (settings, notes) = Default::default();
        let mut proposal = Self { settings, notes, length: extent.length(), step: Span::minutes(1), has_label: true };
        proposal.lay_out(&mut folder)?;
        proposal.choose_zone(&mut folder, wishes.timezone.as_deref())?;
        match folder.dataset.filter(|_| wishes.label.is_empty()) {
            Some(set) => proposal.notes.push(format!(
                "This is `{}`, whose step, fields and label are built in. Data: {}.",
                set.name, set.credit
            )),
            None => proposal.choose_fields(&mut folder, wishes).map_err(|cause| failure(path, cause))?,
        }
        Ok((proposal, folder))
    }

    pub fn of(path: &Path, wishes: &Wishes) -> Result<Self, Error> {
        Ok(Self::with_folder(Folder::open(path, &wishes.layout)?, wishes)?.0)
    }
}
