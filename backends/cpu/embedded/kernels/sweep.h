/* Calls $pixel for each window, with the taps that meet the input. Padding is skipped. */
STEP void $function(const struct $layer *layer, const $x *x, $y *y) {
    const struct windows *window = &layer->window;
    for (int32_t image = 0; image < window->images; image++)
        for (int32_t row = 0; row < window->y.output; row++) {
            const struct span rows = span_of(&window->y, row);
            for (int32_t column = 0; column < window->x.output; column++, y += window->channels) {
                const struct span columns = span_of(&window->x, column);
                $pixel(layer, x + image * window->image_step + rows.offset + columns.offset, rows, columns, y);
            }
        }
}
