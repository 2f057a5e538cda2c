package server

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheConfigurationIsReadOnce(t *testing.T) {
	pipe, into, err := os.Pipe() // which has nothing for a second reader
	require.NoError(t, err)
	defer pipe.Close()
	_, err = into.WriteString("max_subjects: 7")
	require.NoError(t, err)
	require.NoError(t, into.Close())

	w := watch(fmt.Sprint("/dev/fd/", pipe.Fd()))
	defer w.stop()
	ready, err := w.load()
	require.NoError(t, err)
	require.Equal(t, 7, ready.MaxSubjects)
}

func TestMendingARefusedPlansTableIsNoticed(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "ratewatch.yaml"), []byte("plans: plans.csv"), 0o600))
	w := watch(filepath.Join(dir, "ratewatch.yaml"))
	defer w.stop()
	_, err := w.load()
	require.ErrorIs(t, err, os.ErrNotExist)
	require.False(t, w.changed())

	require.NoError(t, os.WriteFile(filepath.Join(dir, "plans.csv"), []byte("fingerprint,plan\n"), 0o600))
	require.False(t, w.changed(), "it may still be being written")
	require.True(t, w.changed())
}
