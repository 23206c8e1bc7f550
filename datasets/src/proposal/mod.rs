//! Chooses a gateway's settings for some files, and says why.

mod label;
mod series;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use flow::{Error, Span};
use serde_json::{Map, Value as Json, json};
use stages::{MAX_FIELDS, Target, TargetKind};

use self::label::{labels, target};
use self::series::{hold_of, is_tracker, kind, step_of};
use crate::autumn;
use crate::cell::{is_among, is_named, mentions};
use crate::failure;
use crate::folder::Folder;
use crate::input::Numbered;
use crate::layout::{Files, Layout, Roles, is_place};
use crate::survey::{Extent, MAX_STATES, Series};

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
        self.notes.push(format!("{}{column}: {}.", flow::counted(houses.len(), "house"), listed(&houses)));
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
