/* Runs two exported models from several threads and from a forked child. Exits 0 if every result
 * equals the first, and if the error codes for wrong arguments are right. */
#include <assert.h>
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "a/nw_a.h"
#include "b/nw_b.h"

enum { CALLERS = 6 };
static nw_a_model *a;
static nw_b_model *b;
static float images[CALLERS][NW_A_INPUT_0_BYTES / 4];
static char expected[CALLERS][2][NW_A_OUTPUT_0_BYTES];

static void run_both(long caller, char results[2][NW_A_OUTPUT_0_BYTES])
{
    const void *inputs[] = {images[caller]};
    assert(nw_a_run(a, inputs, (void *[]){results[0]}) == NW_OK);
    assert(nw_b_run(b, inputs, (void *[]){results[1]}) == NW_OK);
}

static void *repeat(void *caller)
{
    for (int i = 0; i < 100; i++) {
        char results[2][NW_A_OUTPUT_0_BYTES];
        run_both((long)caller, results);
        assert(!memcmp(results, expected[(long)caller], sizeof results));
    }
    return NULL;
}

int main(void)
{
    assert(nw_a_open(&a, "b/" NW_B_WEIGHTS_FILE, 0) == NW_ERROR_WRONG_WEIGHTS && !a);
    assert(nw_a_open(&a, "a/" NW_A_WEIGHTS_FILE, -1) == NW_ERROR_ARGUMENT);
    assert(nw_a_open(&a, "a/" NW_A_WEIGHTS_FILE, 0) == NW_OK);
    assert(nw_b_open(&b, "b/" NW_B_WEIGHTS_FILE, 64) == NW_OK);
    assert(nw_a_run(a, (const void *[]){images}, (void *[]){NULL}) == NW_ERROR_ARGUMENT);
    assert(nw_a_run(NULL, NULL, NULL) == NW_ERROR_ARGUMENT);

    for (long caller = 0; caller < CALLERS; caller++) {
        for (int i = 0; i < NW_A_INPUT_0_BYTES / 4; i++)
            images[caller][i] = (i * 7 + caller) % 13 - 6;
        run_both(caller, expected[caller]);
    }
    assert(memcmp(expected[0][0], expected[0][1], NW_A_OUTPUT_0_BYTES));
    assert(memcmp(expected[0][0], expected[1][0], NW_A_OUTPUT_0_BYTES));

    pthread_t threads[CALLERS];
    for (long caller = 0; caller < CALLERS; caller++)
        pthread_create(&threads[caller], NULL, repeat, (void *)caller);
    pid_t child = fork();
    if (child) {
        int status;
        for (int caller = 0; caller < CALLERS; caller++)
            pthread_join(threads[caller], NULL);
        assert(waitpid(child, &status, 0) == child && status == 0);
    } else {
        repeat(0);
    }
    nw_a_close(a);
    nw_b_close(b);
    nw_a_close(NULL);
    return 0;
}
