/* Calls an export with open dims rightly and wrongly. Its x is [n, 4], and z is [m, 4] or [1, 4].
 * It gives x + z, the places of that sum's positive elements, and x again. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "nw_m.h"

#define EXPECT(condition) \
    if (!(condition)) return fprintf(stderr, "line %d: %s\n", __LINE__, #condition), 1

static float x[12] = {1, -1, 2, -2, 3, -3, 4, -4, 5, -5, -6, -7}, z[4] = {0, 0, 0, 3};
static int64_t x_shape[2], z_shape[2], sum_shape[2], places_shape[2], same_shape[2];
static const int64_t *input_shapes[] = {x_shape, z_shape};
static int64_t *output_shapes[] = {sum_shape, places_shape, same_shape};
static const void *inputs[] = {x, z};
static unsigned char memory[3][256];
static void *outputs[] = {memory[0] + 1, memory[1] + 1, memory[2] + 1};
static nw_m_model *model;

static int query(int64_t rows, int64_t columns, int64_t other_rows)
{
    x_shape[0] = rows, x_shape[1] = columns, z_shape[0] = other_rows, z_shape[1] = 4;
    return nw_m_output_shapes(model, input_shapes, output_shapes);
}

/* Gives -1 if anything outside a buffer is written. */
static int run(size_t sum, size_t places, size_t same)
{
    size_t room[] = {sum, places, same};
    memset(memory, 0xAB, sizeof memory);
    int status = nw_m_run_shaped(model, inputs, input_shapes, outputs, room, output_shapes);
    for (int i = 0; i < 3; i++)
        for (size_t at = 0; at < sizeof memory[i]; at++)
            if ((at == 0 || at > room[i]) && memory[i][at] != 0xAB)
                return -1;
    return status;
}

int main(void)
{
    static char file[1 << 16];
    size_t bytes = fread(file + 3, 1, sizeof file - 3, fopen(NW_M_WEIGHTS_FILE, "rb"));
    EXPECT(nw_m_open_memory(&model, file + 3, 10, 1) == NW_ERROR_NOT_WEIGHTS && !model);
    EXPECT(nw_m_open_memory(&model, file + 3, bytes - 1, 1) == NW_ERROR_DAMAGED_WEIGHTS);
    EXPECT(nw_m_open_memory(&model, NULL, bytes, 1) == NW_ERROR_ARGUMENT);
    EXPECT(nw_m_open_memory(&model, file + 3, bytes, 0) == NW_OK);

    const int64_t wrong[][3] = {
        {3, 5, 1}, {3, 4, 2}, {-1, 4, 1}, {3, 4, -3}, {INT64_MIN, 4, 1}, {INT64_MAX, 4, 1},
        {(int64_t)1 << 62, 4, 1}, {(int64_t)1 << 40, 4, 1}, {1, 4, (int64_t)1 << 33}};
    for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
        EXPECT(query(wrong[i][0], wrong[i][1], wrong[i][2]) == NW_ERROR_SHAPE);
        EXPECT(run(48, 192, 48) == NW_ERROR_SHAPE);
    }

    EXPECT(query(3, 4, 1) == NW_OK && sum_shape[0] == 3 && sum_shape[1] == 4);
    EXPECT(places_shape[0] == 2 && places_shape[1] == 12);
    EXPECT(run(47, 192, 48) == NW_ERROR_SPACE && run(48, 192, 0) == NW_ERROR_SPACE);
    EXPECT(run(48, 95, 48) == NW_ERROR_SPACE && places_shape[1] == 6);
    for (int again = 0; again < 40; again++)
        EXPECT(run(48, 96, 48) == NW_OK && !memcmp(outputs[2], x, sizeof x));

    inputs[0] = NULL;
    EXPECT(run(48, 96, 48) == NW_ERROR_ARGUMENT);
    EXPECT(query(0, 4, 1) == NW_OK && run(0, 0, 0) == NW_OK && places_shape[1] == 0);
    EXPECT(nw_m_output_shapes(model, NULL, output_shapes) == NW_ERROR_ARGUMENT);
    nw_m_close(model);
    return 0;
}
