import java.util.Arrays;
import org.bytedeco.javacpp.Loader;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;

/** Multiplies two matrices. mlpkg passes the accelerator that can be tried. */
public class Smoke {
    private static final String CUDA = "org.nd4j.linalg.jcublas.bindings.Nd4jCuda";

    public static void main(String[] arguments) throws Exception {
        boolean isCuda = Smoke.class.getResource(CUDA.replace('.', '/') + ".class") != null;
        if (isCuda && !arguments[0].equals("cuda")) {
            // This backend computes on a GPU or not at all.
            Loader.load(Class.forName(CUDA));
            return;
        }
        INDArray matrix = Nd4j.createFromArray(new float[][] {{1, 2}, {3, 4}});
        float[][] result = matrix.mmul(matrix).add(1).toFloatMatrix();
        if (!Arrays.deepEquals(result, new float[][] {{8, 11}, {16, 23}})) {
            throw new AssertionError(Arrays.deepToString(result));
        }
    }
}
