//! What a person would call a program.
//!
//! A command line can hold secrets. So a word of it is used only where the interpreter's own syntax
//! shows it to be the script, and an option that is not known here ends the search.

use std::sync::Arc;

use procfreq_common::MAX_COMMAND_LINE;

use crate::record::COMM_BYTES;

#[derive(Debug, PartialEq)]
pub struct Program {
    pub name: Arc<str>,
    pub cmdline: Option<String>,
}

/// The options of an interpreter. Short ones are letters, and long ones words with spaces between.
struct Syntax {
    /// Its executables, without a version.
    names: &'static str,
    /// Options that take no value.
    flags: &'static str,
    /// Options whose value is the rest of the word, or else the next word.
    valued: &'static str,
    /// Options whose value, if they have one, is the rest of the word.
    joined: &'static str,
    /// Options whose value is the script or module.
    naming: &'static str,
    long_flags: &'static str,
    long_valued: &'static str,
    /// It has too many options of the form `--name=value` to list, and none of them names the script.
    has_settings: bool,
}

const NO_OPTIONS: Syntax = Syntax {
    names: "",
    flags: "",
    valued: "",
    joined: "",
    naming: "",
    long_flags: "",
    long_valued: "",
    has_settings: false,
};

/// The options for inline code are left out, so they end the search as any unknown one does.
const INTERPRETERS: &[Syntax] = &[
    Syntax {
        names: "python pypy",
        flags: "bBdEiIOPqRsSuvx",
        valued: "WX",
        naming: "m",
        long_valued: "check-hash-based-pycs",
        ..NO_OPTIONS
    },
    Syntax {
        names: "sh bash dash ash ksh zsh",
        flags: "aBCeEfhHilmnprtTuvx",
        valued: "oO",
        long_flags: "login noprofile norc posix",
        long_valued: "init-file rcfile",
        ..NO_OPTIONS
    },
    Syntax { names: "perl", flags: "anpsStTUwWX", valued: "I", joined: "0CdFilmM", ..NO_OPTIONS },
    Syntax {
        names: "ruby",
        flags: "adlnpsSvwy",
        valued: "CEIr",
        joined: "0FiKWx",
        long_flags: "jit yjit",
        has_settings: true,
        ..NO_OPTIONS
    },
    Syntax {
        names: "node nodejs",
        valued: "Cr",
        long_flags: "enable-source-maps expose-gc inspect inspect-brk no-deprecation no-warnings \
                     trace-warnings watch",
        long_valued: "conditions env-file experimental-loader import loader require title",
        has_settings: true,
        ..NO_OPTIONS
    },
    Syntax { names: "php", flags: "CHnq", valued: "cdz", naming: "f", ..NO_OPTIONS },
    Syntax { names: "lua luajit", flags: "EivW", valued: "jl", ..NO_OPTIONS },
    Syntax { names: "tclsh dotnet", ..NO_OPTIONS },
    JAVA,
];

/// Its options with one dash are words, and take a separate value only if they are listed.
const JAVA: Syntax = Syntax {
    names: "java",
    long_flags: "enable-preview",
    long_valued: "cp classpath class-path p module-path upgrade-module-path add-modules add-opens \
                  add-exports add-reads limit-modules patch-module enable-native-access source",
    has_settings: true,
    ..NO_OPTIONS
};

/// Options that give the code itself, also in the form `--option=code`.
const LONG_INLINE: &str = "eval print run";

fn has(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

fn base_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

fn without_version(name: &str) -> &str {
    name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.')
}

fn syntax_of(name: &str) -> Option<&'static Syntax> {
    INTERPRETERS.iter().find(|syntax| has(syntax.names, without_version(name)))
}

impl Program {
    /// `file` is the executable's base name, and `line` the arguments with a NUL after each.
    /// `None` if that does not tell which program it is.
    pub fn new(file: Option<&str>, line: &[u8], comm: &str, keeps_cmdline: bool) -> Option<Self> {
        let text = String::from_utf8_lossy(line);
        // A last argument without its NUL was cut.
        let mut words = text.rsplit_once('\0').map_or("", |(whole, _)| whole).split('\0');
        let first = words.next().filter(|first| !first.is_empty()).unwrap_or(&text);
        let called = name_as_called(file, first, comm);
        let script = called
            .filter(|_| !base_name(first).contains(' '))
            .and_then(|name| syntax_of(name)?.script(words))
            .filter(|script| !script.is_empty());
        let name = called.or(file)?;
        let cmdline = (keeps_cmdline && !line.is_empty()).then(|| {
            let kept = String::from_utf8_lossy(&line[..line.len().min(MAX_COMMAND_LINE)]);
            kept.trim_end_matches('\0').replace('\0', " ")
        });
        let name = script.map_or(name.into(), |script| format!("{name} {script}").into());
        Some(Self { name, cmdline })
    }

    /// A kernel thread, without the number of its CPU. A worker has the queue whose `work` it does.
    pub fn of_kernel(comm: &str, work: Option<&str>) -> Self {
        let name = match (comm.split_once('/'), work.filter(|work| !work.is_empty())) {
            (_, Some(work)) => format!("kworker {work}"),
            (Some((kind, rest)), _) if kind == "kworker" || rest.parse::<u32>().is_ok() => {
                kind.into()
            }
            _ => comm.into(),
        };
        Self { name: name.into(), cmdline: None }
    }
}

/// The name in the first argument, which a link gives: `python3` for `python3.11`, or `redis-server`
/// for the file that it links to. A program can write anything there, so something else must agree.
fn name_as_called<'a>(file: Option<&str>, first: &'a str, comm: &str) -> Option<&'a str> {
    let is_confirmed = |name: &&str| {
        let is_cut_to_comm = comm.len() == COMM_BYTES
            && name.starts_with(comm)
            && !name.contains([' ', '=', ':'])
            && file.is_none_or(|file| !file.starts_with(comm));
        let runs_scripts = |file| file == "busybox" || syntax_of(file).is_some();
        !name.is_empty()
            && (Some(*name) == file
                || *name == comm
                || is_cut_to_comm
                || syntax_of(name).is_some() && file.is_none_or(runs_scripts))
    };
    let title = first.split(' ').next().unwrap_or_default();
    [title, first].map(base_name).into_iter().find(is_confirmed)
}

impl Syntax {
    /// The script among an interpreter's arguments.
    fn script<'a>(&self, mut words: impl Iterator<Item = &'a str>) -> Option<&'a str> {
        let is_java = self.names == JAVA.names;
        while let Some(word) = words.next() {
            let long = word.strip_prefix("--").or(word.strip_prefix('-').filter(|_| is_java));
            match (long, word.strip_prefix('-')) {
                // PHP then reads its script from stdin.
                (Some(""), _) if self.names == "php" => return None,
                (Some(""), _) => break,
                (Some("m" | "module"), _) if is_java => {
                    return words.next().filter(|word| !word.starts_with(['-', '@']));
                }
                (Some(option), _) => match option.split_once('=') {
                    Some(("module", module)) if is_java => return Some(module),
                    Some((name, _)) if has(LONG_INLINE, name) => return None,
                    Some((name, _)) if self.has_settings || has(self.long_valued, name) => {}
                    Some(_) => return None,
                    None if has(self.long_valued, option) => drop(words.next()),
                    None if has(self.long_flags, option) || !word.starts_with("--") => {}
                    None => return None,
                },
                (None, Some(letters)) => {
                    let rest = letters.trim_start_matches(|letter| self.flags.contains(letter));
                    let mut rest = rest.chars();
                    match (rest.next(), rest.as_str()) {
                        (None, _) if !letters.is_empty() => {}
                        (Some(letter), "") if self.naming.contains(letter) => break,
                        (Some(letter), name) if self.naming.contains(letter) => {
                            return Some(base_name(name));
                        }
                        (Some(letter), "") if self.valued.contains(letter) => drop(words.next()),
                        // A shell takes the value from the next word even so. In `-le`, more
                        // options follow one that has no value.
                        (Some('o' | 'O' | 'l' | '0' | 'd'), more) if !more.is_empty() => {
                            return None;
                        }
                        (Some(letter), _) if self.valued.contains(letter) => {}
                        // Ruby takes one letter as the value, and the rest as options.
                        (Some('K' | 'W'), more) if more.contains('e') => return None,
                        (Some(letter), _) if self.joined.contains(letter) => {}
                        _ => return None,
                    }
                }
                // A file of further arguments, or an option of a shell.
                (None, None) if word.starts_with(['@', '+']) => return None,
                (None, None) => return Some(base_name(word)),
            }
        }
        words.next().filter(|word| !word.starts_with('-')).map(base_name)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `line` has `|` between its arguments.
    fn name(file: &str, line: &str, comm: &str) -> String {
        let line = line.replace('|', "\0") + "\0";
        Program::new(Some(file), line.as_bytes(), comm, false).unwrap().name.to_string()
    }

    #[test]
    fn an_interpreter_is_named_with_its_script_and_nothing_else() {
        for (file, line, expected) in [
            ("python3.11", "python3|/srv/api.py|--token|SECRET", "python3 api.py"),
            ("python3.11", "/usr/bin/python3|-u|-W|SECRET|-XSECRET|./api.py", "python3 api.py"),
            ("python3.11", "python3|-um|http.server|SECRET", "python3 http.server"),
            ("python3.11", "python3|-c|SECRET|SECRET", "python3"),
            ("python3.11", "python3|-Bc|SECRET", "python3"),
            ("python3.11", "python3|-|SECRET", "python3"),
            ("python3.11", "gunicorn: worker SECRET|SECRET", "python3.11"),
            ("dash", "/bin/sh|-e|/etc/cron.daily/backup|SECRET", "sh backup"),
            ("bash", "bash|-euo|SECRET|job.sh", "bash job.sh"),
            ("bash", "bash|-oe|SECRET|job.sh", "bash"),
            ("bash", "bash|-lc|SECRET", "bash"),
            ("bash", "bash|-s|SECRET", "bash"),
            ("bash", "bash|+o|SECRET", "bash"),
            ("perl", "perl|-le|SECRET", "perl"),
            ("perl", "perl|-0777e|SECRET", "perl"),
            ("perl", "perl|-w|-MSECRET|-I|SECRET|x.pl", "perl x.pl"),
            ("node", "node|--require|SECRET|--max-old-space-size=4|app.js", "node app.js"),
            ("node", "node|--eval=SECRET|SECRET", "node"),
            ("node", "node|--unknown|SECRET|app.js", "node"),
            ("java", "java|-Dkey=SECRET|-Xmx1g|-cp|SECRET|org.Main|SECRET", "java org.Main"),
            ("java", "java|-server|-jar|/opt/shop.jar|SECRET", "java shop.jar"),
            ("java", "java|-p|SECRET|-m|shop/org.Main", "java shop/org.Main"),
            ("java", "java|-jar|-Dkey=SECRET|shop.jar", "java shop.jar"),
            ("php8.2", "php|--|SECRET", "php"),
            ("php8.2", "php|--file=job.php|SECRET", "php"),
            ("ruby", "ruby|-W0e|SECRET", "ruby"),
            ("ruby", "ruby|-Kue|SECRET", "ruby"),
            ("python3.11", "python3|--|-SECRET", "python3"),
            ("java", "java|@options|SECRET", "java"),
            ("mysql", "mysql|-pSECRET|SECRET", "mysql"),
            ("sleep", "SECRET|5", "sleep"),
        ] {
            assert_eq!(name(file, line, "x"), expected, "{line}");
        }
    }

    #[test]
    fn a_link_gives_its_name_and_a_title_does_not() {
        assert_eq!(name("redis-check-rdb", "redis-server *:6379", "redis-server"), "redis-server");
        assert_eq!(name("postgres", "postgres: SECRET db idle", "postgres"), "postgres");
        assert_eq!(name("busybox", "/bin/sleep|5", "sleep"), "sleep");
        let long = "a-name-of-more-than-15-bytes";
        assert_eq!(name(long, &format!("./{long}"), &long[..15]), long);
        assert_eq!(name("tool", &format!("./{long}"), &long[..15]), long);
        assert_eq!(name(long, &format!("{long}-SECRET"), &long[..15]), long);
    }

    #[test]
    fn an_argument_that_was_cut_is_not_a_script() {
        let program = Program::new(Some("perl"), b"perl\0/home/SECR", "perl", true).unwrap();
        assert_eq!((&*program.name, program.cmdline.as_deref()), ("perl", Some("perl /home/SECR")));
    }

    #[test]
    fn kernel_threads_of_one_kind_have_one_name() {
        let names = [
            ("ksoftirqd/12", None),
            ("kworker/u8:7", None),
            ("kworker/0:1", Some("events")),
            ("jbd2/vda1-8", None),
        ]
        .map(|(comm, work)| Program::of_kernel(comm, work).name.to_string());
        assert_eq!(names, ["ksoftirqd", "kworker", "kworker events", "jbd2/vda1-8"]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn nothing_after_the_script_gets_into_the_name(
            file in prop::sample::select(&["python3", "bash", "perl", "ruby", "node", "java", "php"][..]),
            rest in "[ -~\0]{0,40}",
        ) {
            prop_assert_eq!(name(file, &format!("{file}|job|{rest}"), file), format!("{file} job"));
        }

        #[test]
        fn any_bytes_give_a_name(line: Vec<u8>, options in "(-{0,2}[a-zA-Zé=]{0,3}\\|){0,5}") {
            prop_assert!(Program::new(Some("python3"), &line, "python3", true).is_some());
            let line = format!("perl|{options}");
            prop_assert!(name("perl", &line, "perl").starts_with("perl"));
        }
    }
}
