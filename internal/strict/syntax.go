package strict

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const quoteIt = "; close each bracket, and quote a value that has { } [ ] or begins with *"

var (
	advice = strings.NewReplacer(
		"cannot start any token", "cannot start any token; indent with spaces, not tabs, and quote a value that begins with @, % or `",
		"',' or '}'", "',' or '}'"+quoteIt, "',' or ']'", "',' or ']'"+quoteIt, "or numeric character", "or numeric character"+quoteIt,
		"values are not allowed in this context", "values are not allowed in this context; check the indentation, put a plain space "+
			"after the colon on the line above, and quote a value that has a colon and a space")

	libraryError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	// The library's parser counts lines from 0. Its scanner counts from 1, and leaves out line 1.
	fromParser  = regexp.MustCompile(`^did not find expected (key|'[,-]'|node|<document)`)
	fromScanner = regexp.MustCompile(`^(did not find|could not find|found) |allowed in this context$`)
)

// parse gives nil for a text with no document.
func parse(text []byte) (*yaml.Node, error) {
	var root *yaml.Node
	for documents := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, SyntaxError(err)
		case document.Content[0].ShortTag() == "!!null":
		case root != nil:
			return nil, &Error{Line: document.Line, Err: errors.New("a second document: keep everything in one")}
		default:
			root = document.Content[0]
		}
	}
}

// SyntaxError gives an error of the YAML library its right line, and advice.
func SyntaxError(err error) *Error {
	parts := libraryError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // zero if there is none
	if fromParser.MatchString(parts[2]) || line == 0 && fromScanner.MatchString(parts[2]) {
		line++
	}
	return &Error{Line: line, Err: errors.New(advice.Replace(parts[2]))}
}
