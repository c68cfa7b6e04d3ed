//! Lists that are written as the commands of another program: nginx, Apache, nftables, iptables,
//! pf, RouterOS, or Tor's records.
//!
//! An address is either the one operand of its line, as in `deny 192.0.2.1;`, or an element of a
//! list in braces. The other words of the line say whether it is allowed or denied.

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};

use self::Token::{Close, Equals, Open, Quoted, Separator, Word};
use super::{entry, words};
use crate::{
    config::{Key, Selection},
    lists::collect::Mark,
    model::{Access, AddressRange},
    value::quoted,
};

const MAX_DEPTH: usize = 32;

#[derive(Default)]
pub struct Script {
    /// The braces that are open, outermost first.
    blocks: Vec<Block>,
    /// The words before the last operand.
    lead: String,
    /// What those words say, as in `allow_ip 192.0.2.1`.
    lead_mark: Mark,
    /// What the last title such as `[whitelist]` says.
    section: Mark,
    /// The sets whose entries were taken without a word on whether they are allowed or denied.
    sets: HashSet<String>,
    /// The rules that refer to a set: its name, the verdict and the line.
    uses: Vec<(String, Access, usize)>,
}

#[derive(Clone, Default)]
struct Block {
    name: String,
    mark: Mark,
    has_elements: bool,
    /// A word on its opening line which says that its addresses are not sources to list.
    objection: Option<String>,
}

#[derive(Default)]
pub struct Statement {
    pub entries: Vec<Found>,
    /// The words before the operand, if they do not say what the line does.
    pub unknown_lead: Option<String>,
    /// `allow all` or `deny all`.
    pub everything: Option<Access>,
    /// The word that stands where an entry should.
    pub malformed: Option<String>,
}

pub struct Found {
    pub range: AddressRange,
    pub mark: Mark,
    pub selected: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Token<'a> {
    Word(&'a str),
    Quoted(&'a str),
    Open,
    Close,
    Separator,
    Equals,
}

impl<'a> Token<'a> {
    fn text(self) -> Option<&'a str> {
        if let Word(text) | Quoted(text) = self { Some(text) } else { None }
    }
}

/// The tokens of one line, without its comments.
struct Line<'a>(Vec<Token<'a>>);

impl Script {
    pub fn is_within_braces(&self) -> bool {
        !self.blocks.is_empty()
    }

    /// A set that was listed although a rule gives it the opposite of `purpose`, or for the list
    /// of a rule the opposite of another set.
    pub fn opposed_set(&self, purpose: Option<Access>) -> Option<(&str, Access, usize)> {
        let mut uses = self.uses.iter().filter(|(set, ..)| self.sets.contains(set)).peekable();
        let purpose = purpose.or(uses.peek().map(|it| it.1))?;
        uses.find(|it| it.1 != purpose).map(|(set, access, line)| (&**set, *access, *line))
    }

    pub fn parse(&mut self, text: &str, number: usize, selection: &Selection) -> Result<Statement> {
        let line = Line::new(text, self.is_within_braces())?;
        let (verb, objection) = (line.verb(), line.objection());
        let set_name = line.set_name();
        let list_name = set_name.map_or(Mark::None, words::mark);
        if let Ok(Mark::Access(access)) = verb {
            // To drop all but a set is to allow it.
            let allows = (access == Access::Allow) != (objection == Some("!"));
            let access = if allows { Access::Allow } else { Access::Deny };
            self.uses.extend(line.references().map(|set| (set.to_owned(), access, number)));
        }
        if let ([Open, Word(title), Close], false) = (&line.0[..], self.is_within_braces()) {
            self.section = words::mark(title);
        }
        let mut statement = Statement::default();
        let (mut operands, mut outer_blocks) = (0, self.blocks.len());
        let mut expects_element = true;
        for (at, &token) in line.0.iter().enumerate() {
            let is_element = expects_element && self.is_within_braces();
            expects_element = matches!(token, Open | Separator);
            match token {
                Open => self.open(&line, at, verb.as_ref().ok().copied(), objection)?,
                Close => {
                    let has_elements = self.blocks.pop().is_some_and(|block| block.has_elements);
                    ensure!(
                        self.blocks.len() >= outer_blocks
                            || !has_elements
                            || verb == Ok(Mark::None),
                        "this verdict is for addresses in earlier lines; put them in a named set"
                    );
                    outer_blocks = outer_blocks.min(self.blocks.len());
                }
                Word(word) | Quoted(word) => {
                    let negated = word.strip_prefix('!').filter(|_| is_element);
                    let has_key = line.key_of(at).is_some_and(words::names_addresses);
                    let word = negated.unwrap_or(word);
                    if !entry::looks_like_one(word) {
                        let among_entries = self.blocks.last().is_some_and(|it| it.has_elements);
                        let numeric = word.contains('.') && word.starts_with(char::is_numeric);
                        if has_key || is_element && (among_entries || numeric) && word != "default"
                        {
                            statement.malformed = Some(word.to_owned());
                        }
                        continue;
                    }
                    if matches!(token, Quoted(_)) && !is_element && !has_key {
                        continue;
                    }
                    let inherited = self.blocks.last().and_then(|it| it.objection.as_deref());
                    if let Some(word) = objection.or(inherited) {
                        bail!("with {}, this is not a source to list; remove it", quoted(word));
                    }
                    let Ok(verb) = verb else {
                        bail!("this line both allows and denies; split it")
                    };
                    let mut by_name = Mark::None;
                    if let Some(block) = self.blocks.last_mut().filter(|_| is_element) {
                        line.check_after_element(at)?;
                        (block.has_elements, expects_element) = (true, line.is_entry(at + 1));
                    } else {
                        operands += 1;
                        ensure!(
                            operands == 1,
                            "{} is a second address; write one entry a line",
                            quoted(word)
                        );
                        let lead = line.lead(at);
                        if lead != self.lead {
                            (self.lead_mark, self.lead) = (words::mark(&lead), lead);
                        }
                        by_name = self.lead_mark.or(line.target().map_or(Mark::None, words::mark));
                        let is_known = verb != Mark::None || has_key || line.introduces(at);
                        statement.unknown_lead = (!is_known).then(|| self.lead.clone());
                    }
                    let block = self.blocks.last();
                    let mark = negated.map_or(verb, |_| Mark::Exception).or(list_name);
                    let mark = mark.or(block.map_or(Mark::None, |block| block.mark));
                    let mark = mark.or(by_name).or(self.section);
                    let set = set_name.or(block.map(|block| &*block.name));
                    if let Some(set) = set.filter(|_| mark == Mark::None && selection.is_empty())
                        && !self.sets.contains(set)
                    {
                        self.sets.insert(set.to_owned());
                    }
                    statement.entries.push(Found {
                        range: entry::parse(word)?,
                        mark,
                        selected: line.is_selected(selection, set)
                            && line.value_of("disabled") != Some("yes"),
                    });
                }
                Separator | Equals => {}
            }
        }
        if statement.entries.is_empty() {
            self.judge_without_entry(&line, &mut statement);
        } else {
            // Such lines are comments in some formats: `! deny ...`, `-- deny ...`.
            let is_command = text.starts_with(|c: char| c.is_alphanumeric() || "/:{}".contains(c))
                || text.starts_with("-A ")
                || text.starts_with("-I ");
            ensure!(is_command || operands == 0, "if this line is a comment, start it with #");
        }
        Ok(statement)
    }

    fn open(
        &mut self,
        line: &Line,
        at: usize,
        verb: Option<Mark>,
        objection: Option<&str>,
    ) -> Result<()> {
        ensure!(self.blocks.len() < MAX_DEPTH, "the braces are nested too deeply");
        let outer = self.blocks.last().cloned().unwrap_or_default();
        let before = line.0[..at].iter().rev().take_while(|it| !matches!(it, Open | Close));
        let name = (before.filter_map(|token| token.text()))
            .find(|word| !words::is_any(word, &["elements", "persist", "const"]))
            .map_or(outer.name, |name| name.trim_matches(['<', '>', '$']).to_owned());
        let mark = verb.unwrap_or_default().or(words::mark(&name)).or(outer.mark);
        let objection = objection.map(str::to_owned).or(outer.objection);
        self.blocks.push(Block { name, mark, has_elements: false, objection });
        Ok(())
    }

    fn judge_without_entry(&self, line: &Line, statement: &mut Statement) {
        let texts: Vec<_> = line.0.iter().filter_map(|token| token.text()).collect();
        let verb = texts.first().and_then(|word| words::verb(word));
        let operand = match texts[..] {
            _ if line.0.contains(&Open) => None,
            // An entry with a port or a missing space is no command.
            [word, ..] if has_dotted_quad(word) => Some(word),
            [_, .., "all"] if verb.is_some() => return statement.everything = verb,
            [_, word] | [_, "from", word] if verb.is_some() => Some(word),
            [_, word, ..] if line.introduces(1) => Some(word),
            _ => (1..line.0.len().min(MAX_DEPTH))
                .find(|&at| line.lead(at) == self.lead)
                .and_then(|at| line.0[at].text()),
        };
        statement.malformed = statement.malformed.take().or(operand.map(str::to_owned));
    }
}

/// As the second half of `deny 192.0.2.1 ; deny 192.0.2.2 ;` does.
fn starts_command(text: &str) -> bool {
    let mut words = text.split([' ', '\t', ';']).filter(|word| !word.is_empty());
    words.next().and_then(words::verb).is_some() && words.next().is_some_and(entry::looks_like_one)
}

fn has_dotted_quad(word: &str) -> bool {
    word.split(|c: char| c != '.' && !c.is_ascii_digit()).any(entry::looks_like_one)
}

impl<'a> Line<'a> {
    /// Outside braces, a semicolon after a space starts a comment.
    fn new(text: &'a str, mut within_braces: bool) -> Result<Self> {
        let (mut tokens, mut rest) = (Vec::new(), text);
        loop {
            let trimmed = rest.trim_start();
            let after_space = trimmed.len() < rest.len();
            let Some(first) = trimmed.chars().next() else { break };
            ensure!(!trimmed.starts_with("/*"), "write comments after a #, not between /* and */");
            let (token, length) = match first {
                '#' => break,
                '/' if trimmed.starts_with("//") => break,
                ';' if after_space && !within_braces && !starts_command(&trimmed[1..]) => break,
                '{' | '[' => (Open, 1),
                '}' | ']' => (Close, 1),
                ',' | ';' => (Separator, 1),
                '=' => (Equals, 1),
                '"' | '\'' => {
                    let inner = &trimmed[1..];
                    let mut ends = inner.match_indices(first).map(|(end, _)| end);
                    let end = ends.find(|&end| !inner[..end].ends_with('\\'));
                    (
                        Quoted(&inner[..end.unwrap_or(inner.len())]),
                        end.map_or(trimmed.len(), |e| e + 2),
                    )
                }
                _ => {
                    let is_break = |c: char| c.is_whitespace() || "#{}[],;=\"".contains(c);
                    let end = trimmed.find(is_break).unwrap_or(trimmed.len());
                    (Word(&trimmed[..end]), end)
                }
            };
            within_braces |= token == Open;
            rest = &trimmed[length..];
            let is_note = |word| {
                words::is_any(
                    word,
                    &["comment", "--comment", "description", "remark", "rem", "note"],
                )
            };
            match (&tokens[..], token) {
                (&[.., Word(key), Equals], Word(_) | Quoted(_)) if is_note(key) => {
                    tokens.truncate(tokens.len() - 2);
                }
                (&[.., Word(key)], Quoted(_)) if is_note(key) => _ = tokens.pop(),
                // The verdict of an iptables rule comes after its comment.
                (&[.., Word("--comment")], _) => _ = tokens.pop(),
                (&[.., Word("-m"), Word("comment")], _) => tokens.push(token),
                (&[.., Word(key)], Word(_)) if is_note(key) => break,
                _ => tokens.push(token),
            }
        }
        Ok(Self(tokens))
    }

    fn is_entry(&self, at: usize) -> bool {
        let text = self.0.get(at).and_then(|token| token.text());
        text.is_some_and(|text| entry::looks_like_one(text.trim_start_matches('!')))
    }

    /// The `key` of `key=value`, for the value at `at`.
    fn key_of(&self, at: usize) -> Option<&'a str> {
        if let [.., Word(key), Equals] = self.0[..at] { Some(key) } else { None }
    }

    fn value_of(&self, wanted: &str) -> Option<&'a str> {
        // Keys stand near the start, and a line can hold a million elements.
        (0..self.0.len().min(128))
            .find(|&at| self.key_of(at).is_some_and(|key| key.eq_ignore_ascii_case(wanted)))
            .and_then(|at| self.0[at].text())
    }

    /// The set that the line adds to, unless braces in earlier lines tell.
    fn set_name(&self) -> Option<&'a str> {
        match self.0[..] {
            [Word("define"), Word(name), Equals, ..]
            | [Word("ipset"), Word("add" | "-A"), Word(name), ..]
            | [Word("ipset"), Word(_), Word("add" | "-A"), Word(name), ..] => Some(name),
            _ => self.value_of("list"),
        }
    }

    /// The sets that the line names as `@set`, `$set`, `<set>` or `--match-set set`.
    fn references(&self) -> impl Iterator<Item = &'a str> {
        self.0.windows(2).filter_map(|pair| match *pair {
            [Word("--match-set"), Word(name)] => Some(name),
            [_, Word(name)] => {
                name.strip_prefix(['@', '$', '<']).map(|it| it.trim_end_matches('>'))
            }
            _ => None,
        })
    }

    /// The chain that an iptables or nftables rule jumps to.
    fn target(&self) -> Option<&'a str> {
        self.0.windows(2).find_map(|pair| match *pair {
            [Word("-j" | "-g" | "jump" | "goto"), Word(name)] => Some(name),
            _ => None,
        })
    }

    fn lead(&self, at: usize) -> String {
        self.0[..at].iter().filter_map(|token| token.text()).collect::<Vec<_>>().join(" ")
    }

    /// The words that are not the value of a key, except that of `action`.
    fn keywords(&self) -> impl Iterator<Item = &'a str> {
        self.0.iter().enumerate().filter_map(|(at, token)| match token {
            Word(word) if self.key_of(at).is_none_or(|key| key == "action") => Some(*word),
            _ => None,
        })
    }

    fn is_require(&self) -> bool {
        matches!(self.0.first(), Some(Word(word)) if word.eq_ignore_ascii_case("require"))
    }

    /// Fails if the line has verbs of both kinds.
    fn verb(&self) -> Result<Mark, ()> {
        if self.is_require() {
            let negated = self.keywords().any(|word| word.eq_ignore_ascii_case("not"));
            return Ok(Mark::Access(if negated { Access::Deny } else { Access::Allow }));
        }
        let mut verbs = self.keywords().filter_map(words::verb);
        let Some(first) = verbs.next() else { return Ok(Mark::None) };
        if verbs.all(|verb| verb == first) { Ok(Mark::Access(first)) } else { Err(()) }
    }

    /// A word that negates the address, takes it out of a list, or makes it a destination.
    fn objection(&self) -> Option<&'a str> {
        let objections = [
            "!",
            "no",
            "unless",
            "except",
            "-d",
            "--destination",
            "daddr",
            "dst",
            "dst-address",
            "del",
            "delete",
            "remove",
            "unban",
            "nomatch",
        ];
        let to = (1..self.0.len()).any(|at| self.0[at - 1] == Word("to") && self.is_entry(at));
        let objects = |word: &&str| {
            words::is_any(word, &objections)
                || word.eq_ignore_ascii_case("not") && !self.is_require()
        };
        self.keywords().find(objects).or(to.then_some("to"))
    }

    /// Whether the first word announces an address at `at`, as `ExitAddress` does. A single word
    /// does not: "IP 192.0.2.1 is over its quota" is an error message.
    fn introduces(&self, at: usize) -> bool {
        match self.0[..at] {
            [Word("define"), Word(_), Equals] => true,
            [Word(name)] => {
                let parts = words::split(name);
                parts.len() > 1 && parts.iter().any(|part| words::is_any(part, &["ip", "address"]))
            }
            _ => false,
        }
    }

    /// After an element only its options may follow. Anything else could change its meaning, as
    /// in nginx's `192.0.2.1 0;`.
    fn check_after_element(&self, at: usize) -> Result<()> {
        if let Some(word) = self.0.get(at + 1).and_then(|token| token.text()) {
            ensure!(
                self.is_entry(at + 1)
                    || words::is_any(word, &["timeout", "expires", "counter", "1"]),
                "{} follows the entry, and may change its meaning; remove it",
                quoted(word)
            );
        }
        Ok(())
    }

    /// `where` can name a `key=value` of the line, or as `set` the set of the entry.
    fn is_selected(&self, selection: &Selection, set: Option<&str>) -> bool {
        selection.conditions().iter().all(|condition| {
            let value = match &condition.key {
                Key::Name(name) if name == "set" => set,
                Key::Name(name) => self.value_of(name),
                Key::Number(number) => {
                    self.0.iter().filter_map(|it| it.text()).nth(number.get() - 1)
                }
                Key::Under => None,
            };
            value.is_some_and(|value| condition.accepts(value))
        })
    }
}
