// Package console tests the console in real Chromium, against the built binary behind real Envoy.
package console

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"

	"github.com/ratewatch/ratewatch/e2e/harness"
	"github.com/ratewatch/ratewatch/internal/testenv"
)

// tab is a browser on one node's console. Its test fails on any error in the page or request to another address.
type tab struct {
	t      *testing.T
	ctx    context.Context
	origin string

	mu       sync.Mutex
	requests []string
	errors   []string
	// refusals lets the test provoke failed requests, which Chromium logs as errors.
	refusals bool
}

// browsers keeps a small machine from starting every test's browser at once.
var browsers = make(chan struct{}, 3)

func parallel(t *testing.T) {
	t.Parallel()
	browsers <- struct{}{}
	t.Cleanup(func() { <-browsers })
}

func openTab(t *testing.T, node *harness.Node) *tab {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.Chromium(t)), chromedp.DisableGPU, chromedp.StartTimeout(time.Minute), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("hide-scrollbars", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	limited, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	allocator, closeBrowser := chromedp.NewExecAllocator(limited, options...)
	ctx, closeTab := chromedp.NewContext(allocator)
	b := &tab{t: t, ctx: ctx, origin: "http://" + node.Admin + "/"}

	var listening sync.WaitGroup
	messages, requests := chromedp.Console(ctx), chromedp.Events(ctx, network.RequestWillBeSent)
	listening.Go(func() {
		for message, err := range messages {
			b.record(&b.errors, err == nil && (message.Source != "network" || !b.refusing()) && message.Type != "debug", message.String)
		}
	})
	listening.Go(func() {
		for event, err := range requests {
			b.record(&b.requests, err == nil, func() string { return event.Request.URL })
		}
	})
	t.Cleanup(func() {
		closeTab()
		closeBrowser()
		cancel()
		listening.Wait()
		require.Empty(t, b.errors)
		require.NotEmpty(t, b.requests)
		for _, url := range b.requests {
			require.True(t, strings.HasPrefix(url, b.origin), "the page asked for %s", url)
		}
	})
	b.resize(1280, 800)
	return b
}

func signedIn(t *testing.T, node *harness.Node) *tab {
	b := openTab(t, node)
	b.do(chromedp.Navigate(b.origin + "#token=" + node.Token()))
	b.sees("#bar", "Live")
	return b
}

func (b *tab) record(list *[]string, wanted bool, text func() string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if wanted {
		*list = append(*list, text())
	}
}

func (b *tab) refusing() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refusals
}

func (b *tab) expectRefusals() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refusals = true
}

// asked counts the requests so far whose URL holds the text.
func (b *tab) asked(text string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(b.requests), func(url string) bool { return !strings.Contains(url, text) }))
}

func (b *tab) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, actions...))
}

// script puts its values in for each %s, as JSON.
func script(source string, values ...string) string {
	for _, value := range values {
		quoted, _ := json.Marshal(value) // a string always encodes
		source = strings.Replace(source, "%s", strings.ReplaceAll(string(quoted), "%", `\u0025`), 1)
	}
	return source
}

func eval[T any](b *tab, source string, values ...string) T {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script(source, values...)))
	require.NoError(b.t, err)
	return result
}

func (b *tab) until(condition string, values ...string) {
	b.t.Helper()
	harness.Await(b.t, func() error {
		if !eval[bool](b, "Boolean("+condition+")", values...) {
			return fmt.Errorf("never true: %s\nThe page says:\n%s", script(condition, values...), eval[string](b, "document.body.innerText"))
		}
		return nil
	})
}

// sees waits until one element that the selector matches shows all the texts.
func (b *tab) sees(selector string, texts ...string) {
	b.t.Helper()
	b.until(`[...document.querySelectorAll(%s)].some((e) => %s.split("\n").every((text) => e.innerText.includes(text)))`, selector, strings.Join(texts, "\n"))
}

func section(label string) string { return fmt.Sprintf("section[aria-label=%q]", label) }

const control = `[...document.querySelectorAll(%s)].flatMap((e) => [...e.querySelectorAll("a, button")]).find((e) => (e.ariaLabel ?? e.innerText).startsWith(%s))`

// click uses the mouse on the link or button within the selector whose name begins so.
func (b *tab) click(within, name string) {
	b.t.Helper()
	b.until(control, within, name)
	at := eval[[2]float64](b, `((e) => {
		e.scrollIntoView({block: "center"});
		const box = e.getClientRects()[0];
		return [box.x + box.width / 2, box.y + box.height / 2];
	})(`+control+`)`, within, name)
	b.do(chromedp.MouseClickXY(at[0], at[1]))
}

// press is click for a control that live traffic may move from under the mouse.
func (b *tab) press(within, name string) {
	b.t.Helper()
	b.until("((e) => e && (e.focus(), true))("+control+")", within, name)
	b.keys(kb.Enter)
}

func (b *tab) visit(view string) {
	b.t.Helper()
	b.click("#bar nav", view)
	b.sees("#bar [aria-current]", view)
}

func (b *tab) keys(text string) { b.do(chromedp.KeyEvent(text)) }

// fill replaces what a field holds.
func (b *tab) fill(name, text string) {
	b.t.Helper()
	const field = `(document.querySelector("dialog[open]") ?? document).querySelector("[name=" + %s + "]")`
	b.until(field, name)
	eval[bool](b, "((e) => (e.focus(), e.select(), true))("+field+")", name)
	b.keys(kb.Backspace + text)
}

func (b *tab) focused() string {
	return eval[string](b, `((e) => e.ariaLabel ?? e.name ?? "")(document.activeElement) || document.activeElement.innerText`)
}

// tabTo presses Tab until the control whose name begins so has the focus.
func (b *tab) tabTo(name string) {
	b.t.Helper()
	for range 100 {
		b.keys(kb.Tab)
		if eval[bool](b, `document.activeElement.matches("a, button, input, select")`) && strings.HasPrefix(b.focused(), name) {
			require.NotEqual(b.t, "none", eval[string](b, "getComputedStyle(document.activeElement).outlineStyle"))
			return
		}
	}
	require.FailNow(b.t, "Tab never reaches "+name)
}

func (b *tab) resize(width, height int64, options ...chromedp.EmulateViewportOption) {
	b.do(chromedp.EmulateViewport(width, height, options...))
}

func (b *tab) scheme(name string) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: name}},
	})
	require.NoError(b.t, err)
}
