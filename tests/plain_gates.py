"""The gates with state, one example at a time, from their papers' formulas. Each takes probabilities."""

import math
import statistics


def momentum(steps):
    return min(max(1 - 20 / steps, 0.5), 0.999)


def top(row):
    return max(row), row.index(max(row))


def column_means(rows):
    return [statistics.mean(column) for column in zip(*rows, strict=True)]


class FlexMatch:
    def __init__(self, classes, images, threshold=0.95):
        self.classes, self.assigned, self.threshold = classes, [None] * images, threshold

    def __call__(self, rows, images):
        counts = [self.assigned.count(c) for c in range(self.classes)]
        learnt = [count / max(*counts, self.assigned.count(None)) for count in counts]
        kept = [p >= self.threshold * learnt[c] / (2 - learnt[c]) for p, c in map(top, rows)]
        for image, (p, c) in zip(images, map(top, rows), strict=True):
            if p > self.threshold:
                self.assigned[image] = c
        return kept


class Running:
    def __init__(self, classes, steps):
        self.m, self.level, self.variance, self.favour = (
            momentum(steps),
            1 / classes,
            1,
            [1 / classes] * classes,
        )

    def moved(self, old, new):
        return self.m * old + (1 - self.m) * new


class FreeMatch(Running):
    def __call__(self, rows, images):
        self.level = self.moved(self.level, statistics.mean(map(max, rows)))
        self.favour = list(map(self.moved, self.favour, column_means(rows)))
        return [p >= self.level * self.favour[c] / max(self.favour) for p, c in map(top, rows)]


class SoftMatch(Running):
    def __call__(self, rows, images):
        self.favour = list(map(self.moved, self.favour, column_means(rows)))
        aligned = [[p / usual for p, usual in zip(row, self.favour, strict=True)] for row in rows]
        confidences = [max(row) / sum(row) for row in aligned]
        self.level = self.moved(self.level, statistics.mean(confidences))
        self.variance = self.moved(self.variance, statistics.variance(confidences))
        return [math.exp(-(min(p - self.level, 0) ** 2) / (2 * self.variance / 4)) for p in confidences]
