package cmdline

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"

	"github.com/halyard/halyard/internal/base/input"
)

// Flag is a flag's value that is checked as it is parsed, so that the error names the flag.
type Flag[T any] struct {
	target      *T
	placeholder string
	text        string
	parse       func(string) (T, error)
}

// NewFlag returns a value that parses into target. The placeholder stands for it in
// the help. The default is written as a user would type it; "" leaves target alone.
func NewFlag[T any](target *T, placeholder, byDefault string, parse func(string) (T, error)) *Flag[T] {
	f := &Flag[T]{target: target, placeholder: placeholder, parse: parse}
	if byDefault != "" {
		if err := f.Set(byDefault); err != nil {
			panic("cmdline: bad default: " + err.Error())
		}
	}
	return f
}

// Set parses the text, without the white space around it.
func (f *Flag[T]) Set(text string) error {
	text = input.Clean(text)
	value, err := f.parse(text)
	if err == nil {
		*f.target, f.text = value, text
	}
	return err
}

// String returns the value as it was typed.
func (f *Flag[T]) String() string { return f.text }

// Type returns the placeholder.
func (f *Flag[T]) Type() string { return f.placeholder }

// Between returns a parser of the whole numbers from least to most.
func Between(least, most int) func(string) (int, error) {
	return func(text string) (int, error) {
		value, err := strconv.Atoi(text)
		switch {
		case err == nil && least <= value && value <= most:
			return value, nil
		case most == math.MaxInt:
			return 0, fmt.Errorf("want a whole number of at least %d", least)
		default:
			return 0, fmt.Errorf("want a whole number from %d to %d", least, most)
		}
	}
}

// AtLeast returns a parser of the whole numbers from least on.
func AtLeast(least int) func(string) (int, error) { return Between(least, math.MaxInt) }

// OneOf returns a parser of these words, in any case.
func OneOf[Word ~string](words ...Word) func(string) (Word, error) {
	return func(text string) (Word, error) {
		word, found := input.Find(words, text)
		if !found {
			return "", WantOneOf(words)
		}
		return word, nil
	}
}

// ListOf returns a parser of one or more items, with commas or spaces between.
func ListOf[T any](parse func(string) (T, error)) func(string) ([]T, error) {
	return func(text string) (values []T, err error) {
		items := input.List(text)
		if len(items) == 0 {
			items = []string{""} // so that parse says what it wants
		}
		for _, item := range items {
			value, err := parse(item)
			if err != nil && len(items) > 1 {
				err = fmt.Errorf("item %d: %w", len(values)+1, err)
			}
			if err != nil {
				return nil, err
			}
			values = append(values, value)
		}
		return values, nil
	}
}

// Text is the parser of a value that can be anything.
func Text(text string) (string, error) { return text, nil }

// Path is the parser of a file's or folder's name. It keeps a variable that is unset in a script
// from passing for no flag, or from making a name of the next flag.
func Path(text string) (string, error) {
	switch {
	case text == "":
		return "", errors.New("want a path")
	case strings.HasPrefix(text, "-") && text != StandardOutput:
		return "", errors.New("want a path, and this looks like a flag; put ./ before a name that begins with a dash")
	case text == "~" || strings.HasPrefix(text, "~/"): // a shell leaves it alone after --flag=
		home, err := os.UserHomeDir()
		return home + text[1:], err
	}
	return text, nil
}

// WantOneOf is the error for a word that is none of these.
func WantOneOf[Word ~string](words []Word) error {
	names := make([]string, len(words))
	for i, word := range words {
		names[i] = string(word)
	}
	return fmt.Errorf("want one of: %s", strings.Join(names, ", "))
}
