// Package input reads values as people type or save them, and quotes them in errors.
package input

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// quoteLimit is the most that Quote writes between its quotation marks, in bytes.
const quoteLimit = 200

func isBlank(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' }

// Clean drops white space, line ends and byte order marks from both ends of a value.
func Clean(s string) string { return strings.TrimFunc(s, isBlank) }

// Keyword cleans a value whose letter case means nothing, and puts it in lower case.
func Keyword(s string) string { return strings.ToLower(Clean(s)) }

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// Fold is the form in which names are compared: AllReduce, all-reduce and all_reduce have the same.
func Fold(s string) string { return separators.Replace(Keyword(s)) }

// Find returns the name that is spelt as typed, or else the first with the same [Fold].
func Find[Name ~string](names []Name, typed string) (name Name, found bool) {
	if slices.Contains(names, Name(typed)) {
		return Name(typed), true
	}
	folded := Fold(typed)
	for _, name := range names {
		if Fold(string(name)) == folded {
			return name, true
		}
	}
	return "", false
}

// List splits a value at commas and white space. No item is empty.
func List(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == ',' || isBlank(r) })
}

// Quote is %q with at most 200 bytes between the marks. It follows a value that
// it has cut with the whole length, as in "abc"... (102400 bytes).
func Quote(s string) string {
	var escaped strings.Builder
	for rest := s; rest != ""; {
		_, size := utf8.DecodeRuneInString(rest)
		one := strconv.Quote(rest[:size])
		one = one[1 : len(one)-1]
		if escaped.Len()+len(one) > quoteLimit {
			return fmt.Sprintf(`"%s"... (%d bytes)`, escaped.String(), len(s))
		}
		escaped.WriteString(one)
		rest = rest[size:]
	}
	return `"` + escaped.String() + `"`
}

// Brief returns a value of up to 200 bytes as it is, and quotes a longer one.
func Brief(s string) string {
	if len(s) <= quoteLimit {
		return s
	}
	return Quote(s)
}

// Shorten rewrites another library's message that repeats a long value, raw or as by %q,
// so that it quotes the value once.
func Shorten(message, value string) string {
	whole, short := strconv.Quote(value), Quote(value)
	if whole == short {
		return message
	}
	message = strings.NewReplacer(whole, short, value, short).Replace(message)
	if before, after, found := strings.Cut(message, short); found {
		return before + short + strings.ReplaceAll(after, short, "it")
	}
	return message
}

const (
	number = `(\d+\.?\d*|\.\d+)`
	term   = number + `\s*(ns|us|µs|μs|ms|seconds?|secs?|s|minutes?|mins?|m|hours?|hrs?|h)\s*`
)

var (
	secondsPattern  = regexp.MustCompile(`^[-+]?` + number + `$`)
	durationPattern = regexp.MustCompile(`^[-+]?(` + term + `)+$`)
	// Cuts each spelt-out unit down to Go's letter.
	unitPattern = regexp.MustCompile(`(s)ec(?:ond)?s?|(m)in(?:ute)?s?|(h)(?:ou)?rs?|\s+`)
)

// Duration reads a time such as 30, 1.5, 30s, "30 S", 2min or "1m 30s". A bare
// number is in seconds. Whether zero or less is allowed is for the caller to say.
func Duration(s string) (time.Duration, error) {
	text := Keyword(s)
	if secondsPattern.MatchString(text) {
		text += "s"
	}
	if !durationPattern.MatchString(text) {
		return 0, fmt.Errorf("%s is not a duration; write it as in 30, 30s, 500ms or 2m", Quote(s))
	}
	duration, err := time.ParseDuration(unitPattern.ReplaceAllString(text, "$1$2$3"))
	if err != nil {
		return 0, fmt.Errorf("the duration %s is too long", Quote(s))
	}
	return duration, nil
}
