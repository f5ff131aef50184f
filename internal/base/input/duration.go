package input

import (
	"fmt"
	"regexp"
	"time"
)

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
