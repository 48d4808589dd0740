package objfile

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// missFor is how long an empty file in the cache stands for "no server has it", as it does for elfutils' client.
const missFor = 10 * time.Minute

// signatureSuffix ends the name of the file that keeps the signature of a cached one.
const signatureSuffix = ".ima"

var (
	errNotServed    = errors.New("the server does not have it")
	errServerFailed = errors.New("the server answered")
)

// cacheDir returns the directory that all debuginfod clients share.
func cacheDir() (string, error) {
	if dir := os.Getenv("DEBUGINFOD_CACHE_PATH"); dir != "" {
		return dir, nil
	}
	if home, err := os.UserHomeDir(); err == nil {
		former := filepath.Join(home, ".debuginfod_client_cache")
		if _, err := os.Stat(former); err == nil {
			return former, nil
		}
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "debuginfod_client"), err
}

// setting returns a positive number from the environment, 0 for "no limit", or else the default.
func setting(name string, otherwise int64) int64 {
	n, err := strconv.ParseInt(strings.TrimSpace(os.Getenv(name)), 10, 64)
	if err != nil {
		return otherwise
	}
	return max(n, 0)
}

// served returns the debug file of a build ID from the cache, or else from the
// servers in $DEBUGINFOD_URLS. It adds what it tried in vain to missing.
func (s *Finder) served(id []byte, missing *NotFound, check func(*File) string) (*File, error) {
	servers, err := servers()
	if len(servers) == 0 && err == nil || len(id) == 0 {
		return nil, missing
	}
	note := func(place string, why error) {
		missing.Tried = append(missing.Tried, fmt.Sprintf("%s (%v)", place, why))
	}
	dir, homeless := cacheDir()
	if err := cmp.Or(err, homeless); err != nil {
		note("debuginfod", err)
		return nil, missing
	}
	cached := filepath.Join(dir, hex.EncodeToString(id), "debuginfo")
	if info, err := os.Stat(cached); err == nil && info.Size() == 0 && time.Since(info.ModTime()) < missFor {
		note(cached, errors.New("no debuginfod server had it a moment ago; remove this file to ask again"))
		return nil, missing
	}
	if f, err := openChecked(cached, check); err == nil {
		// It may have come from anywhere, so where every server must sign, so must the cache.
		signature, _ := os.ReadFile(cached + signatureSuffix)
		if slices.ContainsFunc(servers, func(s server) bool { return !s.enforced }) || verifySignature(f.Data, string(signature)) == nil {
			return f, nil
		}
	}
	refusals := 0
	for _, server := range servers {
		address := fmt.Sprintf("%s/buildid/%x/debuginfo", server.prefix, id)
		f, err := s.fetch(server, address, cached, missing.What, check)
		for retries := setting("DEBUGINFOD_RETRY_LIMIT", 2); errors.Is(err, errServerFailed) && retries > 0; retries-- {
			f, err = s.fetch(server, address, cached, missing.What, check)
		}
		if err == nil {
			return f, nil
		} else if errors.Is(err, errNotServed) {
			refusals++
		}
		if u, bad := url.Parse(address); bad == nil {
			address = u.Redacted()
		}
		note(address, err)
	}
	if refusals == len(servers) {
		_ = os.WriteFile(cached, nil, 0o600) // without the mark we only ask again
	}
	return nil, missing
}

// fetch downloads a file, and moves it into the cache if it passes the check.
func (s *Finder) fetch(server server, address, cached, what string, check func(*File) string) (*File, error) {
	if slices.Contains(s.silent, server.prefix) {
		return nil, errors.New("the server failed earlier")
	}
	if err := os.MkdirAll(filepath.Dir(cached), 0o700); err != nil {
		return nil, err
	}
	part, err := os.CreateTemp(filepath.Dir(cached), "debuginfo.*")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(part.Name()) }()
	var signature string
	err = download(part, address, func(header http.Header) {
		signature = header.Get(signatureHeader)
		s.warn("downloading " + what)
	})
	err = errors.Join(err, part.Close())
	if broken, ok := errors.AsType[*url.Error](err); ok {
		s.silent = append(s.silent, server.prefix) // or each library would wait for it in turn
		s.warn(fmt.Sprintf("cannot download %s: %v", what, broken.Err))
		return nil, broken.Err
	} else if err != nil {
		return nil, err
	}
	f, err := openChecked(part.Name(), check)
	if err != nil {
		return nil, errors.New(strings.ReplaceAll(err.Error(), part.Name(), "what it sent"))
	}
	if server.enforced {
		if err := verifySignature(f.Data, signature); err != nil {
			s.warn(fmt.Sprintf("refused %s: %v", what, err))
			return nil, err
		}
		_ = os.WriteFile(cached+signatureSuffix, []byte(signature), 0o600) // without it we only download again
	}
	f.Path = cached
	return f, os.Rename(part.Name(), cached)
}

// download copies a URL to w, within the limits that the environment sets. If the server is at fault, the error is a *url.Error.
func download(w io.Writer, address string, started func(http.Header)) error {
	patience, total := setting("DEBUGINFOD_TIMEOUT", 90), setting("DEBUGINFOD_MAXTIME", 0)
	limit := cmp.Or(setting("DEBUGINFOD_MAXSIZE", 0), MaxSection)
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	seconds := func(n int64) time.Duration { return time.Duration(min(cmp.Or(n, 1<<30), 1<<30)) * time.Second }
	stalled := time.AfterFunc(seconds(patience), func() { cancel(fmt.Errorf("no answer within DEBUGINFOD_TIMEOUT, %d s", patience)) })
	defer stalled.Stop()
	defer time.AfterFunc(seconds(total), func() { cancel(fmt.Errorf("it took over DEBUGINFOD_MAXTIME, %d s", total)) }).Stop()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	if err := addHeaders(request); err != nil {
		return err
	}
	reply, err := clientFor(request).Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = reply.Body.Close() }()
	tooLarge := fmt.Errorf("it has more than %d bytes; see DEBUGINFOD_MAXSIZE", limit)
	switch {
	case reply.StatusCode == http.StatusNotFound:
		return errNotServed
	case reply.StatusCode >= http.StatusInternalServerError:
		return fmt.Errorf("%w %d %s", errServerFailed, reply.StatusCode, http.StatusText(reply.StatusCode))
	case reply.StatusCode != http.StatusOK:
		return fmt.Errorf("the server answered %d %s", reply.StatusCode, http.StatusText(reply.StatusCode))
	case reply.ContentLength > limit:
		return tooLarge
	}
	started(reply.Header)
	for size := int64(0); size <= limit; size += 64 << 10 {
		stalled.Reset(seconds(patience))
		if n, err := io.CopyN(w, reply.Body, 64<<10); errors.Is(err, io.EOF) && size+n <= limit {
			return nil
		} else if err != nil && !errors.Is(err, io.EOF) {
			return &url.Error{Op: "Get", URL: address, Err: err}
		}
	}
	return tooLarge
}
