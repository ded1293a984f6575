//! What a test harness printed about how its tests went.

/// Enough of a panic's message to know it by. Some go on with a whole report.
const MESSAGE_CHARACTERS: usize = 300;

#[derive(Default)]
pub struct Results {
    /// How many tests passed, if all did.
    pub passed: Option<usize>,
    /// Each panic's test, place and message, on lines that each begin with a line break.
    pub panics: String,
    message_is_next: bool,
}

impl Results {
    pub fn read(&mut self, line: &str) {
        let panicked = line.starts_with("thread '") && line.contains(" panicked at ");
        if panicked || self.message_is_next {
            self.panics += "\n    ";
            self.panics.extend(line.chars().take(MESSAGE_CHARACTERS));
        }
        self.message_is_next = panicked;
        self.passed = passed_count(line).or(self.passed);
    }
}

fn passed_count(line: &str) -> Option<usize> {
    let counts = line.strip_prefix("test result: ok. ")?;
    counts.split_once(" passed")?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn results(output: &str) -> Results {
        let mut results = Results::default();
        output.lines().for_each(|line| results.read(line));
        results
    }

    #[test]
    fn a_failure_is_kept_with_its_message_and_counts_no_passes() {
        let failed = results(
            "test a ... FAILED\nthread 'a' (7) panicked at a.rs:1:2:\n3 against 4\nnote: more\n\
             test result: FAILED. 5 passed; 1 failed",
        );
        assert_eq!(
            failed.panics,
            "\n    thread 'a' (7) panicked at a.rs:1:2:\n    3 against 4"
        );
        assert_eq!(failed.passed, None);

        let passed = results("test a ... ok\ntest result: ok. 6 passed; 0 failed\n\n");
        assert_eq!((passed.passed, &*passed.panics), (Some(6), ""));
    }
}
