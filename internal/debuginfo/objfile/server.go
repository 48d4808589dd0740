package objfile

import (
	"fmt"
	"net/http"
	"os"
	"strings"
)

// A server is one entry of $DEBUGINFOD_URLS, as debuginfod-client-config(7) describes that.
type server struct {
	prefix   string
	enforced bool // each of its files must be signed
}

func servers() (all []server, err error) {
	enforced := false
	for word := range strings.FieldsSeq(os.Getenv("DEBUGINFOD_URLS")) {
		switch {
		case word == "ima:enforcing" || word == "ima:ignore":
			enforced = word == "ima:enforcing"
			continue
		case strings.HasPrefix(word, "ima:"):
			return nil, fmt.Errorf("DEBUGINFOD_URLS has the unknown policy %s", word)
		case strings.HasPrefix(word, "file:") && !strings.HasPrefix(word, "file://"):
			word = "file://" + strings.TrimPrefix(word, "file:")
		case !strings.Contains(word, "://"):
			word = "http://" + word
		}
		all = append(all, server{strings.TrimRight(word, "/"), enforced})
	}
	return all, nil
}

// clientFor returns what fetches an address. A server's redirect cannot lead to a local file.
func clientFor(request *http.Request) *http.Client {
	if request.URL.Scheme == "file" {
		return &http.Client{Transport: http.NewFileTransport(http.Dir("/"))}
	}
	return http.DefaultClient
}

// addHeaders gives a request those of $DEBUGINFOD_HEADERS_FILE.
func addHeaders(request *http.Request) error {
	path := os.Getenv("DEBUGINFOD_HEADERS_FILE")
	if path == "" {
		return nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("cannot read DEBUGINFOD_HEADERS_FILE: %w", err)
	}
	for line := range strings.Lines(strings.TrimPrefix(string(text), "\ufeff")) {
		name, value, ok := strings.Cut(line, ":")
		switch name, value = strings.TrimSpace(name), strings.TrimSpace(value); {
		case !ok && name == "":
		case !ok:
			return fmt.Errorf("a line of %s is no header: it lacks a colon", path)
		case strings.EqualFold(name, "Host"):
			request.Host = value
		default:
			request.Header.Add(name, value)
		}
	}
	return nil
}
