package main

import (
	"io"
	"time"

	"github.com/schollz/progressbar/v3"
)

// progressBar counts the bytes that are written to it, and shows them only on a terminal.
type progressBar struct{ bar *progressbar.ProgressBar }

// newProgress takes a size of zero as unknown.
func newProgress(to io.Writer, doing string, size int64) progressBar {
	if size == 0 {
		size = -1
	}
	return progressBar{progressbar.NewOptions64(size, progressbar.OptionSetWriter(to), progressbar.OptionSetVisibility(isTerminal(to)),
		progressbar.OptionSetDescription(doing), progressbar.OptionShowBytes(true),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())}
}

// Write never fails, though a file may grow past the size that its bar was given.
func (p progressBar) Write(read []byte) (int, error) {
	_ = p.bar.Add(len(read))
	return len(read), nil
}

func (p progressBar) finish() { _ = p.bar.Finish() }
